import { Path } from "react-konva";
import type { Doubt } from "../server/types";
import { Outline } from "./Outline";
import { onCanvas, type View } from "./view";

const ROOM = 24;

/** Dims all but a likely mistake, and shows what the model would put there. */
export function Spotlight({ doubt: { labelled, detected }, view }: { doubt: Doubt; view: View }) {
  const places = [labelled, detected].flatMap((one) => (one ? [onCanvas(one.corners, view.placement)] : []));
  const left = Math.min(...places.map((one) => one.x)) - ROOM;
  const top = Math.min(...places.map((one) => one.y)) - ROOM;
  const right = Math.max(...places.map((one) => one.x + one.width)) + ROOM;
  const bottom = Math.max(...places.map((one) => one.y + one.height)) + ROOM;
  const outside = `M0 0H${view.frame.width}V${view.frame.height}H0Z M${left} ${top}V${bottom}H${right}V${top}Z`;
  return (
    <>
      <Path data={outside} fill="#0009" listening={false} />
      {detected && <Outline place={onCanvas(detected.corners, view.placement)} colour="#fff" isSuggested />}
    </>
  );
}
