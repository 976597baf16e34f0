import { Button, Group, Paper, Tooltip } from "@mantine/core";
import { useWindowEvent } from "@mantine/hooks";
import { IconCheck, IconPencil, IconSparkles, IconTrash, IconX } from "@tabler/icons-react";
import Konva from "konva";
import { useRef, useState } from "react";
import { Image, Layer, Stage } from "react-konva";
import { Tool } from "../frame/parts";
import { area, between, holds, type Point } from "../geometry";
import type { Box, Corners } from "../server/types";
import { useClasses } from "../state/classes";
import type { Commands } from "../state/commands";
import { setDesk, useDesk } from "../state/desk";
import type { Scene } from "../state/scene";
import type { Sheet } from "../state/sheets";
import { percent } from "../words";
import { Handles } from "./Handles";
import { Outline } from "./Outline";
import { Spotlight } from "./Spotlight";
import { inImage, onCanvas, type View } from "./view";

const CLICK = 4; // screen pixels that a click may slip by
// Captions must not hide the picture. Past a few boxes only the wide ones have theirs, and past many, none.
const CAPTIONS = { few: 8, wide: 60, many: 40 };
Konva.dragButtons = [0]; // the others pan

interface Props {
  scene: Scene;
  sheet: Sheet;
  picture: ImageBitmap;
  view: View;
  commands: Commands;
}

type Pointer = Konva.KonvaEventObject<PointerEvent>;
const pointOf = ({ evt }: Konva.KonvaEventObject<MouseEvent>): Point => ({ x: evt.offsetX, y: evt.offsetY });

/** A drag draws, even over other boxes, and a click selects. Only the selected box moves. */
export function Canvas({ scene: { suggestions }, sheet, picture, view, commands }: Props) {
  const { active, colourOf } = useClasses();
  const [naming, doubt] = [useDesk((desk) => desk.naming), useDesk((desk) => desk.doubt)];
  const gesture = useRef<{ from: Point; pans: boolean }>(null);
  const [drawn, setDrawn] = useState<Corners>();
  const [isSpaceDown, setSpaceDown] = useState(false);
  const [isHeld, setHeld] = useState(false);
  const [{ placement }, { boxes }, { box, suggestion }] = [view, sheet.labels, commands];

  useWindowEvent(
    "keydown",
    (event) => event.key === " " && event.target === document.body && setSpaceDown(true),
  );
  useWindowEvent("keyup", (event) => event.key === " " && setSpaceDown(false));
  useWindowEvent("blur", () => setSpaceDown(false));

  function press(event: Pointer) {
    if (document.activeElement instanceof HTMLElement) document.activeElement.blur();
    const pans = isSpaceDown || event.evt.button !== 0;
    if (!pans && event.target !== event.currentTarget) return; // the handles'
    gesture.current = { from: pans ? pointOf(event) : inImage(pointOf(event), placement), pans };
    (event.evt.target as Element).setPointerCapture(event.evt.pointerId);
  }

  function drag(event: Pointer) {
    if (!gesture.current) return;
    const [{ from, pans }, to] = [gesture.current, pointOf(event)];
    if (!pans) return setDrawn(between(from, inImage(to, placement)));
    view.pan({ x: to.x - from.x, y: to.y - from.y });
    gesture.current.from = to;
  }

  function release(event: Pointer) {
    const ended = gesture.current;
    gesture.current = null;
    setDrawn(undefined);
    if (!ended || ended.pans) return;
    const corners = between(ended.from, inImage(pointOf(event), placement));
    const { width, height } = onCanvas(corners, placement);
    if (Math.min(width, height) > CLICK) return commands.add(corners);
    const [smallest] = [...boxes, ...suggestions]
      .filter((one) => holds(one.corners, ended.from))
      .sort((a, b) => area(a.corners) - area(b.corners));
    const place = smallest ? boxes.indexOf(smallest) : -1;
    setDesk({ selected: place >= 0 ? place : (suggestions.find((one) => one === smallest) ?? null) });
  }

  const shown = boxes.length + suggestions.length;
  const hasCaption = (one: Box) =>
    one === box ||
    one === suggestion ||
    shown <= CAPTIONS.few ||
    (shown <= CAPTIONS.many && onCanvas(one.corners, placement).width >= CAPTIONS.wide);
  const unnamed = drawn ?? (Array.isArray(naming) ? naming : undefined);
  const chosen = box ?? suggestion;
  return (
    <div style={{ position: "absolute", cursor: isSpaceDown ? "grab" : "crosshair" }}>
      <Stage
        {...view.frame}
        onPointerDown={press}
        onPointerMove={drag}
        onPointerUp={release}
        onContextMenu={(event) => event.evt.preventDefault()}
        onWheel={(event) => {
          event.evt.preventDefault();
          view.zoom(Math.exp(-event.evt.deltaY / (event.evt.ctrlKey ? 100 : 500)), pointOf(event));
        }}
      >
        <Layer listening={false} imageSmoothingEnabled={placement.scale < 4}>
          <Image image={picture} {...onCanvas([0, 0, sheet.width, sheet.height], placement)} />
        </Layer>
        <Layer listening={!isSpaceDown}>
          {[...suggestions.entries()].map(([place, one]) => (
            <Outline
              key={place}
              place={onCanvas(one.corners, placement)}
              colour={colourOf(one.label)}
              caption={hasCaption(one) ? `${one.label}? ${percent(one.score)}` : undefined}
              isSuggested
              isSelected={one === suggestion}
            />
          ))}
          {[...boxes.entries()]
            .filter(([, one]) => !(isHeld && one === box))
            .map(([place, one]) => (
              <Outline
                key={place}
                place={onCanvas(one.corners, placement)}
                colour={colourOf(one.label)}
                caption={hasCaption(one) ? one.label : undefined}
              />
            ))}
          {doubt && <Spotlight doubt={doubt} view={view} />}
          {unnamed && <Outline place={onCanvas(unnamed, placement)} colour={colourOf(active ?? "")} />}
          {box && (
            <Handles
              box={box}
              colour={colourOf(box.label)}
              placement={placement}
              commands={commands}
              onHold={setHeld}
            />
          )}
        </Layer>
      </Stage>
      {chosen && !isHeld && !drawn && <Actions corners={chosen.corners} view={view} commands={commands} />}
    </div>
  );
}

/** A suggestion's buttons float under it. A box's keep to the corner, out of the way of the next one to draw. */
function Actions({ corners, view, commands }: { corners: Corners; view: View; commands: Commands }) {
  const [{ x, y, height }, { suggestion }] = [onCanvas(corners, view.placement), commands];
  const left = Math.max(4, Math.min(x, view.frame.width - 190));
  const top = Math.max(4, Math.min(y + height + 10, view.frame.height - 36));
  const button = { size: "compact-xs", variant: "subtle" };
  return (
    <Paper
      pos="absolute"
      {...(suggestion ? { left, top } : { left: 8, top: 8 })}
      p={3}
      shadow="md"
      withBorder
    >
      {suggestion ? (
        <Group gap={2} wrap="nowrap">
          <Button
            {...button}
            color="teal"
            leftSection={<IconCheck size={14} />}
            onClick={() => commands.accept([suggestion])}
          >
            Accept
          </Button>
          <Button {...button} color="red" leftSection={<IconX size={14} />} onClick={commands.removeSelected}>
            Reject
          </Button>
        </Group>
      ) : (
        <Group gap={2} wrap="nowrap">
          <Tooltip label="Find others like it in this image (L)">
            <Button
              {...button}
              leftSection={<IconSparkles size={14} />}
              loading={commands.isFindingLookAlikes}
              onClick={commands.findLookAlikes}
            >
              Look-alikes
            </Button>
          </Tooltip>
          <Tool label="Rename" keys="R" icon={IconPencil} size="sm" onClick={commands.rename} />
          <Tool label="Delete" keys="Del" icon={IconTrash} size="sm" onClick={commands.removeSelected} />
        </Group>
      )}
    </Paper>
  );
}
