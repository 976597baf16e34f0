/** Zoom and pan: where the image lies on the canvas. */

import { useElementSize } from "@mantine/hooks";
import { useState } from "react";
import type { Point } from "../geometry";
import type { Corners, Size } from "../server/types";

const MARGIN = 20;
const ZOOM = { least: 0.5, most: 64 }; // times the scale that fits

export interface Placement extends Point {
  scale: number;
}

export function fitted(image: Size, frame: Size, margin = MARGIN): Placement {
  const room = Math.min((frame.width - 2 * margin) / image.width, (frame.height - 2 * margin) / image.height);
  const scale = Math.max(room, 1e-3);
  return { scale, x: (frame.width - image.width * scale) / 2, y: (frame.height - image.height * scale) / 2 };
}

export const onCanvas = ([left, top, right, bottom]: Corners, { x, y, scale }: Placement) => ({
  x: x + left * scale,
  y: y + top * scale,
  width: (right - left) * scale,
  height: (bottom - top) * scale,
});

export const inImage = (point: Point, { x, y, scale }: Placement): Point => ({
  x: (point.x - x) / scale,
  y: (point.y - y) / scale,
});

/** Each image starts fitted. */
export function useView(name: string, image: Size = { width: 1, height: 1 }) {
  const { ref, ...frame } = useElementSize<HTMLDivElement>();
  const [changed, setChanged] = useState<Placement & { name: string }>();
  const fit = fitted(image, frame);
  const current = (state: typeof changed) => (state?.name === name ? state : fit);
  const centre = { x: frame.width / 2, y: frame.height / 2 };
  return {
    ref,
    frame,
    centre,
    placement: current(changed),
    fit: () => setChanged(undefined),
    pan: (by: Point) =>
      setChanged((state) => {
        const { x, y, scale } = current(state);
        return { name, scale, x: x + by.x, y: y + by.y };
      }),
    zoom: (factor: number, about = centre) =>
      setChanged((state) => {
        const now = current(state);
        const scale = Math.min(Math.max(now.scale * factor, fit.scale * ZOOM.least), fit.scale * ZOOM.most);
        const fixed = inImage(about, now);
        return { name, scale, x: about.x - fixed.x * scale, y: about.y - fixed.y * scale };
      }),
  };
}

export type View = ReturnType<typeof useView>;
