import type Konva from "konva";
import { useEffect, useRef } from "react";
import { Rect, Transformer } from "react-konva";
import { between } from "../geometry";
import type { Box } from "../server/types";
import type { Commands } from "../state/commands";
import { inImage, onCanvas, type Placement } from "./view";

interface Props {
  box: Box;
  colour: string;
  placement: Placement;
  commands: Commands;
  onHold: (isHeld: boolean) => void;
}

/** Moves and resizes the selected box. The labels change once, when it is let go. */
export function Handles({ box, colour, placement, commands, onHold }: Props) {
  const [shape, transformer] = [useRef<Konva.Rect>(null), useRef<Konva.Transformer>(null)];
  const place = onCanvas(box.corners, placement);
  useEffect(() => {
    if (shape.current) transformer.current?.nodes([shape.current]);
  }, [shape, transformer]);

  function letGo(node: Konva.Node, isResize: boolean) {
    const [start, { x, y }] = [node.position(), node.scale()];
    const end = { x: start.x + place.width * x, y: start.y + place.height * y };
    node.setAttrs({ ...place, scaleX: 1, scaleY: 1 }); // in case the edit is refused or clipped
    onHold(false);
    if (isResize) commands.reshape(between(inImage(start, placement), inImage(end, placement)));
    else
      commands.move({ x: (start.x - place.x) / placement.scale, y: (start.y - place.y) / placement.scale });
  }

  const showCursor = (cursor: string) => (event: Konva.KonvaEventObject<MouseEvent>) =>
    event.target.getStage()?.content.style.setProperty("cursor", cursor);

  return (
    <>
      <Rect
        ref={shape}
        {...place}
        fill={`${colour}1a`}
        draggable
        onMouseEnter={showCursor("move")}
        onMouseLeave={showCursor("")}
        onDragStart={() => onHold(true)}
        onTransformStart={() => onHold(true)}
        onDragEnd={(event) => letGo(event.target, false)}
        onTransformEnd={(event) => letGo(event.target, true)}
        onDblClick={commands.rename}
      />
      <Transformer
        ref={transformer}
        rotateEnabled={false}
        flipEnabled={false}
        keepRatio={false}
        borderStroke={colour}
        borderStrokeWidth={2}
        anchorSize={9}
        anchorStroke="#111"
        anchorCornerRadius={2}
      />
    </>
  );
}
