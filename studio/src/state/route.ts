/** The order in which images are listed and visited. */

import { useMemo } from "react";
import { useImages, useReview } from "../server/queries";
import type { ImageRow } from "../server/types";
import { type Filter, useDesk } from "./desk";

const AHEAD = 2;

const PASSES: Record<Filter, (row: ImageRow) => boolean> = {
  all: () => true,
  remaining: (row) => row.status !== "done",
  done: (row) => row.status === "done",
};

const needsWork = (row: ImageRow) => row.status === "new" || row.status === "started";

function firstFew(rows: ImageRow[], passes: (row: ImageRow) => boolean) {
  return rows
    .values()
    .filter(passes)
    .take(AHEAD)
    .map((row) => row.name)
    .toArray();
}

export function useRoute() {
  const [images, order] = [useImages(), useReview()?.order];
  const image = useDesk((desk) => desk.image);
  const passes = PASSES[useDesk((desk) => desk.filter)];
  const isRanked = useDesk((desk) => desk.isRanked);

  const ordered = useMemo(() => {
    if (!isRanked || !order) return images;
    const rank = new Map(order.map((name, place) => [name, place]));
    return images.toSorted((a, b) => (rank.get(a.name) ?? rank.size) - (rank.get(b.name) ?? rank.size));
  }, [images, order, isRanked]);
  const listed = useMemo(() => ordered.filter(passes), [ordered, passes]);

  return useMemo(() => {
    const at = ordered.findIndex((row) => row.name === image);
    const [before, after] = [ordered.slice(0, Math.max(at, 0)), ordered.slice(at + 1)];
    return {
      listed,
      previous: before.findLast(passes)?.name,
      following: firstFew(after, passes),
      toDo: firstFew([...after, ...before], needsWork),
    };
  }, [ordered, listed, passes, image]);
}

export type Route = ReturnType<typeof useRoute>;
