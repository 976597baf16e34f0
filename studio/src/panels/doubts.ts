/** Likely mistakes in labels: how each is told, whether it still stands, and its remedy. */

import { iou } from "../geometry";
import type { Box, Doubt, Labels } from "../server/types";
import { asBox } from "../state/commands";
import { setDesk } from "../state/desk";
import { edit } from "../state/sheets";

export const DOUBT_WORDS: Record<Doubt["kind"], { tell: (doubt: Doubt) => string; remedy: string }> = {
  missing: { tell: ({ detected }) => `A box for “${detected?.label}” may be missing.`, remedy: "Add it" },
  misnamed: {
    tell: ({ labelled, detected }) => `“${labelled?.label}” may be “${detected?.label}”.`,
    remedy: "Rename it",
  },
  misplaced: { tell: ({ labelled }) => `A box of “${labelled?.label}” may be off.`, remedy: "Move it" },
  stray: { tell: ({ labelled }) => `A box of “${labelled?.label}” may hold nothing.`, remedy: "Delete it" },
};

const isSame = (one: Box, other: Box) => one.label === other.label && iou(one.corners, other.corners) > 0.99;

export function stands({ labelled, detected }: Doubt, { boxes }: Labels) {
  if (labelled) return boxes.some((box) => isSame(box, labelled));
  return !boxes.some((box) => detected && iou(box.corners, detected.corners) >= 0.5);
}

export function mend(doubt: Doubt) {
  const { kind, labelled, detected } = doubt;
  function mended(box: Box): Box[] {
    if (!labelled || !isSame(box, labelled)) return [box];
    if (!detected) return [];
    return [kind === "misnamed" ? { ...box, label: detected.label } : { ...box, corners: detected.corners }];
  }
  edit(doubt.image, (labels) => {
    const added = !labelled && detected && stands(doubt, labels) ? [asBox(detected)] : [];
    return { boxes: [...labels.boxes.flatMap(mended), ...added] };
  });
  setDesk({ doubt: null, selected: null });
}
