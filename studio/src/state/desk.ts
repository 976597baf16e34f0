/** Where the user is and what they hold. None of it is saved with the labels. */

import { create } from "zustand";
import type { Corners, Doubt, ImageRow, Suggestion } from "../server/types";

export type Tab = "label" | "learn" | "next" | "use";
export type Filter = "all" | "remaining" | "done";

interface Desk {
  image: string;
  selected: number | Suggestion | null; // a number is a box's place in the labels
  chosenClass: string | null;
  naming: number | Corners | null; // the box, old or new, whose class is being asked for
  lookAlikes: Suggestion[];
  doubt: Doubt | null;
  confidence: number | null; // null leaves each class its own threshold
  tab: Tab;
  filter: Filter;
  isRanked: boolean;
  showsKeys: boolean;
}

const OF_ONE_IMAGE = { selected: null, naming: null, lookAlikes: [], doubt: null };

export const useDesk = create<Desk>(() => ({
  ...OF_ONE_IMAGE,
  image: "",
  chosenClass: null,
  confidence: null,
  tab: "label",
  filter: "all",
  isRanked: false,
  showsKeys: false,
}));

export const setDesk = useDesk.setState;

export function goTo(image: string | undefined, doubt: Doubt | null = null) {
  if (image === undefined) return;
  sessionStorage.setItem("image", image);
  setDesk({ ...OF_ONE_IMAGE, image, doubt });
}

/** The image from before a reload, or else the first that needs work. */
export function goToFirst(images: ImageRow[]) {
  const last = sessionStorage.getItem("image");
  goTo(
    (images.find((one) => one.name === last) ?? images.find((one) => one.status !== "done") ?? images[0])
      ?.name,
  );
}
