import { Button, Center, Divider, Group, Loader, Slider, Text, Tooltip } from "@mantine/core";
import {
  IconArrowBackUp,
  IconArrowForwardUp,
  IconCheck,
  IconChevronLeft,
  IconChevronRight,
  IconFocusCentered,
  IconPhotoX,
  IconZoomIn,
  IconZoomOut,
} from "@tabler/icons-react";
import { Canvas } from "../canvas/Canvas";
import { useView, type View } from "../canvas/view";
import { useOverview } from "../server/queries";
import type { Commands } from "../state/commands";
import { goTo, setDesk, useDesk } from "../state/desk";
import type { Route } from "../state/route";
import type { Scene } from "../state/scene";
import { count, percent } from "../words";
import { Banners } from "./Banners";
import { Keys, ZOOM_STEP } from "./Keys";
import { Naming } from "./Naming";
import { Blank, Hint, Tool } from "./parts";

const FLOOR = 0.03; // the server suggests nothing below it

interface Props {
  scene: Scene;
  route: Route;
  commands: Commands;
}

export function Editor({ lost, ...props }: Props & { lost: Error | null }) {
  const { scene, commands } = props;
  const { image, sheet, picture, error } = scene;
  const view = useView(image, sheet);
  const isShown = sheet && picture && view.frame.width > 0;
  return (
    <main className="column">
      <SuggestionBar {...props} />
      <Banners scene={scene} lost={lost} />
      <div ref={view.ref} className="table" data-image={isShown ? image : undefined}>
        {isShown ? (
          <Canvas scene={scene} sheet={sheet} picture={picture} view={view} commands={commands} />
        ) : error ? (
          <Blank icon={IconPhotoX} title="This image cannot be opened">
            {error.message}
          </Blank>
        ) : (
          <Center h="100%">
            <Loader aria-label="Loading the image" />
          </Center>
        )}
      </div>
      <ImageBar {...props} view={view} />
      <Keys {...props} view={view} />
      <Naming commands={commands} />
    </main>
  );
}

function SuggestionBar({ scene: { sheet, suggestions, threshold, isSuggesting }, commands }: Props) {
  const { search } = useOverview();
  const confidence = useDesk((desk) => desk.confidence);
  const hasLookAlikes = useDesk((desk) => desk.lookAlikes.length > 0);
  const bar = { h: 44, px: "sm", gap: "xs", wrap: "nowrap", flex: "none" } as const;
  if (!hasLookAlikes && (sheet?.labels.done || !search)) {
    return (
      <Group {...bar}>
        <Text size="sm" c="dimmed" truncate>
          {sheet?.labels.done
            ? "This image is done, so the model learns from it."
            : "Drag on the image to draw a box, or add a class to get suggestions."}
        </Text>
      </Group>
    );
  }
  return (
    <Group {...bar}>
      {isSuggesting && <Loader size="xs" />}
      <Text size="sm" fw={500} flex={1} truncate aria-live="polite">
        {isSuggesting ? "Looking…" : count(suggestions.length, "suggestion")}
      </Text>
      <Hint>Confidence</Hint>
      <Slider
        w={120}
        size="sm"
        min={FLOOR}
        max={1}
        step={0.01}
        label={null}
        thumbLabel="Confidence"
        color={confidence === null ? "gray" : undefined}
        value={confidence ?? (Number.isFinite(threshold) ? threshold : FLOOR)}
        onChange={(value) => setDesk({ confidence: value })}
        onPointerUp={() => (document.activeElement as HTMLElement).blur()}
      />
      <Tooltip
        label={
          confidence === null ? "Each class has its own threshold" : "Go back to each class's own threshold"
        }
      >
        <Button
          size="compact-xs"
          w={48}
          px={0}
          variant="default"
          onClick={() => setDesk({ confidence: null })}
        >
          {confidence === null ? "Auto" : percent(confidence)}
        </Button>
      </Tooltip>
      <Divider orientation="vertical" my="xs" />
      <Tooltip label="Shift+X">
        <Button
          size="xs"
          variant="default"
          disabled={!suggestions.length}
          onClick={() => commands.reject(suggestions)}
        >
          Reject all
        </Button>
      </Tooltip>
      <Tooltip label="Shift+Y">
        <Button
          size="xs"
          variant="light"
          disabled={!suggestions.length}
          onClick={() => commands.accept(suggestions)}
        >
          Accept all
        </Button>
      </Tooltip>
    </Group>
  );
}

function ImageBar({ scene: { image, sheet, suggestions }, route, commands, view }: Props & { view: View }) {
  const [next, labels] = [route.following[0], sheet?.labels];
  const left = suggestions.length ? `, without the ${count(suggestions.length, "suggestion")} left` : "";
  return (
    <Group h={48} px="xs" gap={2} wrap="nowrap" flex="none">
      <Tool
        label="Undo"
        keys="Ctrl+Z"
        icon={IconArrowBackUp}
        disabled={!sheet?.past.length}
        onClick={() => commands.travel("past")}
      />
      <Tool
        label="Redo"
        keys="Ctrl+Shift+Z"
        icon={IconArrowForwardUp}
        disabled={!sheet?.future.length}
        onClick={() => commands.travel("future")}
      />
      <Divider orientation="vertical" my="sm" mx={4} />
      <Tool label="Zoom out" keys="-" icon={IconZoomOut} onClick={() => view.zoom(1 / ZOOM_STEP)} />
      <Tool label="Zoom in" keys="+" icon={IconZoomIn} onClick={() => view.zoom(ZOOM_STEP)} />
      <Tool label="Fit" keys="F" icon={IconFocusCentered} onClick={view.fit} />
      <Divider orientation="vertical" my="sm" mx={4} />
      <Tool
        label="Previous image"
        keys="A"
        icon={IconChevronLeft}
        disabled={!route.previous}
        onClick={() => goTo(route.previous)}
      />
      <Tool label="Next image" keys="D" icon={IconChevronRight} disabled={!next} onClick={() => goTo(next)} />
      <Text size="xs" c="dimmed" truncate flex={1} px={6} title={image}>
        {image}
      </Text>
      {labels?.done ? (
        <Tooltip label="Do not learn from this image (U)">
          <Button size="xs" variant="default" flex="none" onClick={commands.reopen}>
            Mark as not done
          </Button>
        </Tooltip>
      ) : labels?.boxes.length ? (
        <Tooltip label={`Every object has its box${left} (Enter)`}>
          <Button
            size="xs"
            color="teal.8"
            flex="none"
            leftSection={<IconCheck size={16} />}
            onClick={commands.finish}
          >
            Done
          </Button>
        </Tooltip>
      ) : (
        <Tooltip label="Done, and it shows none of the classes (N)">
          <Button size="xs" variant="default" flex="none" disabled={!labels} onClick={commands.finishEmpty}>
            Nothing here
          </Button>
        </Tooltip>
      )}
    </Group>
  );
}
