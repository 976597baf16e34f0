import type { Corners, Size } from "./server/types";

export interface Point {
  x: number;
  y: number;
}

const clamp = (value: number, low: number, high: number) => Math.min(Math.max(value, low), high);

export const area = ([left, top, right, bottom]: Corners) =>
  Math.max(0, right - left) * Math.max(0, bottom - top);

export const holds = ([left, top, right, bottom]: Corners, { x, y }: Point) =>
  left <= x && x <= right && top <= y && y <= bottom;

export function iou(a: Corners, b: Corners) {
  const shared = area([
    Math.max(a[0], b[0]),
    Math.max(a[1], b[1]),
    Math.min(a[2], b[2]),
    Math.min(a[3], b[3]),
  ]);
  return shared && shared / (area(a) + area(b) - shared);
}

export const between = (a: Point, b: Point): Corners => [
  Math.min(a.x, b.x),
  Math.min(a.y, b.y),
  Math.max(a.x, b.x),
  Math.max(a.y, b.y),
];

/** Also rounded to a tenth of a pixel, which keeps label files readable. */
export const clipped = (corners: Corners, { width, height }: Size) =>
  corners.map((value, at) => Math.round(clamp(value, 0, at % 2 ? height : width) * 10) / 10) as Corners;

/** A box that is pushed against the edge keeps its size. */
export function moved([left, top, right, bottom]: Corners, by: Point, { width, height }: Size): Corners {
  const [x, y] = [clamp(by.x, -left, width - right), clamp(by.y, -top, height - bottom)];
  return [left + x, top + y, right + x, bottom + y];
}
