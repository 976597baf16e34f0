import { Group, Label, Rect, Tag, Text } from "react-konva";
import type { Point } from "../geometry";
import type { Size } from "../server/types";

const TAG_HEIGHT = 18;
const INK = "#111";

interface Props {
  place: Point & Size;
  colour: string;
  caption?: string;
  isSuggested?: boolean;
  isSelected?: boolean;
}

/** A confirmed box is solid and tinted, with a filled tag. A suggestion is dashed, with a dark one. */
export function Outline({ place: { x, y, width, height }, colour, caption, isSuggested, isSelected }: Props) {
  const line = { width, height, dash: isSuggested ? [7, 5] : undefined, perfectDrawEnabled: false };
  const weight = isSelected ? 3 : 2;
  return (
    <Group x={x} y={y} listening={false}>
      <Rect {...line} stroke="#0007" strokeWidth={weight + 2} />
      <Rect {...line} stroke={colour} strokeWidth={weight} fill={isSuggested ? undefined : `${colour}24`} />
      {caption && (
        <Label x={-1} y={y < TAG_HEIGHT ? 0 : -TAG_HEIGHT}>
          <Tag fill={isSuggested ? "#111c" : colour} cornerRadius={3} />
          <Text
            text={caption}
            fill={isSuggested ? colour : INK}
            fontFamily="system-ui, sans-serif"
            fontSize={12}
            fontStyle={isSuggested ? "italic" : "bold"}
            padding={3}
          />
        </Label>
      )}
    </Group>
  );
}
