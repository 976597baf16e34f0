/** What the user can do to the open image, whether by a button, a key or the pointer. */

import { notifications } from "@mantine/notifications";
import { useMutation } from "@tanstack/react-query";
import { area, clipped, moved, type Point } from "../geometry";
import { call } from "../server/http";
import type { Box, Corners, Suggestion } from "../server/types";
import { useClasses } from "./classes";
import { goTo, setDesk, useDesk } from "./desk";
import type { Route } from "./route";
import { isConfident, type Scene } from "./scene";
import { edit, travel } from "./sheets";

export const asBox = ({ label, corners }: Box): Box => ({ label, corners });

export function useCommands({ image, sheet, suggestions }: Scene, route: Route) {
  const { active } = useClasses();
  const selected = useDesk((desk) => desk.selected);
  const boxes = sheet?.labels.boxes ?? [];
  const size = sheet ?? { width: 0, height: 0 };
  const at = typeof selected === "number" ? selected : -1;
  const box = boxes[at];
  const suggestion = suggestions.find((one) => one === selected);

  const lookAlikes = useMutation({
    mutationFn: ({ name, example }: { name: string; example: Box }) =>
      call<Suggestion[]>("POST", "look-alikes", { query: { name }, json: example }),
    onSuccess: (found, { name }) => {
      const { image: now, confidence } = useDesk.getState();
      if (now !== name) return;
      setDesk({ lookAlikes: found, selected: null });
      if (!found.some((one) => isConfident(one, confidence))) {
        notifications.show({
          message: "Nothing else here looks much like it. A lower confidence may show more.",
        });
      }
    },
  });

  const confirmed = (one: Suggestion, label = one.label) => ({ label, corners: clipped(one.corners, size) });

  function add(corners: Corners, label = active) {
    const inside = clipped(corners, size);
    if (!area(inside)) return;
    if (label === undefined) return setDesk({ naming: inside });
    edit(image, (labels) => ({ boxes: [...labels.boxes, { label, corners: inside }] }));
    setDesk({ selected: boxes.length });
  }

  function change(place: number, changes: Partial<Box>) {
    edit(image, (labels) => ({
      boxes: labels.boxes.map((one, row) => (row === place ? { ...one, ...changes } : one)),
    }));
  }

  function reshape(corners: Corners) {
    if (box && area(clipped(corners, size))) change(at, { corners: clipped(corners, size) });
  }

  function remove(place: number) {
    const removed = boxes[place];
    if (!removed) return;
    // Also rejected, or the model's suggestion of it would come straight back.
    edit(image, (labels) => ({
      boxes: labels.boxes.toSpliced(place, 1),
      rejected: [...labels.rejected, asBox(removed)],
    }));
    setDesk({ selected: null });
  }

  /** The selection moves on to the next suggestion, so that they can be answered in a row. */
  function answer(list: "boxes" | "rejected", answered: Suggestion[], label?: string) {
    if (!answered.length) return;
    const added = answered.map((one) => confirmed(one, label));
    edit(image, (labels) => ({ [list]: [...labels[list], ...added] }));
    if (suggestion && answered.includes(suggestion)) {
      const later = suggestions.slice(suggestions.indexOf(suggestion));
      setDesk({ selected: later.find((one) => !answered.includes(one)) ?? null });
    }
  }

  function finish(kept: Box[]) {
    if (!sheet) return;
    if (!sheet.labels.done || kept !== boxes) edit(image, () => ({ boxes: kept, done: true }));
    if (route.toDo.length) goTo(route.toDo[0]);
    else {
      setDesk({ selected: null, lookAlikes: [] });
      notifications.show({ id: "finished", color: "teal", message: "Every image is done." });
    }
  }

  return {
    box,
    suggestion,
    add,
    change,
    reshape,
    remove,
    move: (by: Point) => box && reshape(moved(box.corners, by, size)),
    grow({ x, y }: Point) {
      if (box) reshape([box.corners[0], box.corners[1], box.corners[2] + x, box.corners[3] + y]);
    },
    removeSelected: () => (suggestion ? answer("rejected", [suggestion]) : remove(at)),
    rename: () => box && setDesk({ naming: at }),
    chooseClass(label: string) {
      if (box && box.label !== label) change(at, { label });
      if (suggestion) answer("boxes", [suggestion], label);
      setDesk({ chosenClass: label });
    },
    selectNext(step: 1 | -1) {
      const all = [...boxes.keys(), ...suggestions];
      const now = selected === null ? -1 : all.indexOf(selected);
      setDesk({ selected: all.at(now < 0 ? Math.min(step, 0) : (now + step) % all.length) ?? null });
    },
    accept: (some: Suggestion[]) => answer("boxes", some),
    reject: (some: Suggestion[]) => answer("rejected", some),
    findLookAlikes: () => box && lookAlikes.mutate({ name: image, example: asBox(box) }),
    isFindingLookAlikes: lookAlikes.isPending,
    finish: () => finish(boxes),
    acceptAndFinish: () => finish([...boxes, ...suggestions.map((one) => confirmed(one))]),
    finishEmpty: () => !boxes.length && finish(boxes),
    reopen: () => sheet?.labels.done && edit(image, () => ({ done: false })),
    travel(from: "past" | "future") {
      travel(image, from);
      setDesk({ selected: null });
    },
  };
}

export type Commands = ReturnType<typeof useCommands>;
