import { Group, Kbd, Modal, SimpleGrid, Stack, Text } from "@mantine/core";
import { useWindowEvent } from "@mantine/hooks";
import { inImage, type View } from "../canvas/view";
import { between } from "../geometry";
import { useClasses } from "../state/classes";
import type { Commands } from "../state/commands";
import { goTo, setDesk, useDesk } from "../state/desk";
import type { Route } from "../state/route";
import type { Scene } from "../state/scene";
import { Section } from "./parts";

export const ZOOM_STEP = 1.4;
const NUDGE = 2; // screen pixels, so that zooming in gives finer steps
const PAN = 60;
const NEW_BOX = 50; // half its side on the screen
const ARROWS = { "←": [-1, 0], "→": [1, 0], "↑": [0, -1], "↓": [0, 1] } as const;
const NAMES: Record<string, string> = {
  ArrowLeft: "←",
  ArrowRight: "→",
  ArrowUp: "↑",
  ArrowDown: "↓",
  Escape: "Esc",
};

/** `shown` stands for `keys` in the list, which leaves out aliases. */
type Binding = [keys: string[], meaning: string, act?: (key: string) => unknown, shown?: string];

/** Shift is left out before a sign or a digit, for which some layouts need it and others do not. */
function nameOf({ key, ctrlKey, metaKey, shiftKey, altKey }: KeyboardEvent) {
  const isSign = key.length === 1 && key.toLowerCase() === key.toUpperCase();
  const isAltGr = isSign && altKey;
  const held = [
    (ctrlKey || metaKey) && !isAltGr && "Ctrl",
    altKey && !isAltGr && "Alt",
    shiftKey && !isSign && "Shift",
  ];
  return [...held.filter(Boolean), NAMES[key] ?? (key.length === 1 ? key.toUpperCase() : key)].join("+");
}

/** Whether the focused control has its own use for the key. */
function isTaken({ target, key }: KeyboardEvent) {
  const within = (selector: string) => target instanceof Element && target.closest(selector) !== null;
  return (
    within("input:not([type=radio], [type=checkbox]), [role=dialog]") ||
    (key === "Enter" && within("button")) ||
    (key.startsWith("Arrow") && within("input, [role=tab], [role=slider]"))
  );
}

interface Props {
  scene: Scene;
  route: Route;
  commands: Commands;
  view: View;
}

/** The keyboard's commands, and the list of them. */
export function Keys({ scene: { suggestions, sheet }, route, commands, view }: Props) {
  const { names } = useClasses();
  const showsKeys = useDesk((desk) => desk.showsKeys);
  const [previous, next] = [() => goTo(route.previous), () => goTo(route.following[0])];
  const first = [commands.suggestion ?? suggestions[0]].filter((one) => one !== undefined);
  const arrows = (prefix: string) => Object.keys(ARROWS).map((arrow) => prefix + arrow);

  function step(key: string, length: number) {
    const [x, y] = ARROWS[key.at(-1) as keyof typeof ARROWS];
    return { x: x * length, y: y * length };
  }

  function arrow(key: string) {
    if (commands.box) commands.move(step(key, NUDGE / view.placement.scale));
    else if (key === "←") previous();
    else if (key === "→") next();
  }

  function addAtCentre() {
    const corner = (by: number) => inImage({ x: view.centre.x + by, y: view.centre.y + by }, view.placement);
    commands.add(between(corner(-NEW_BOX), corner(NEW_BOX)));
  }

  function chooseClass(digit: string) {
    const name = names[Number(digit) - 1];
    if (name !== undefined) commands.chooseClass(name);
  }

  const groups: Record<string, Binding[]> = {
    Boxes: [
      [["W"], "New box, or drag on the image", addAtCentre],
      [["[", "]"], "Select the previous or next", (key) => commands.selectNext(key === "[" ? -1 : 1)],
      [arrows(""), "Move", arrow, "Arrows"],
      [
        arrows("Shift+"),
        "Resize",
        (key) => commands.grow(step(key, NUDGE / view.placement.scale)),
        "Shift+Arrows",
      ],
      [[..."123456789"], "Choose a class", chooseClass, "1 to 9"],
      [["R", "F2"], "Rename", commands.rename],
      [["Delete", "Backspace"], "Delete", commands.removeSelected, "Delete"],
      [["Esc"], "Select nothing", () => setDesk({ selected: null })],
      [["Ctrl+Z"], "Undo", () => commands.travel("past")],
      [["Ctrl+Shift+Z", "Ctrl+Y"], "Redo", () => commands.travel("future"), "Ctrl+Shift+Z"],
    ],
    Images: [
      [["A", "D"], "Previous or next", (key) => (key === "A" ? previous() : next())],
      [["Enter"], "Done, and on to the next", () => sheet?.labels.boxes.length && commands.finish()],
      [
        ["Shift+Enter"],
        "Accept all, and done",
        () => (suggestions.length || sheet?.labels.boxes.length) && commands.acceptAndFinish(),
      ],
      [["N"], "Nothing here", commands.finishEmpty],
      [["U"], "Mark as not done", commands.reopen],
      [
        ["+", "=", "-"],
        "Zoom, or scroll",
        (key) => view.zoom(key === "-" ? 1 / ZOOM_STEP : ZOOM_STEP),
        "+ -",
      ],
      [arrows("Ctrl+"), "Pan", (key) => view.pan(step(key, -PAN)), "Ctrl+Arrows"],
      [[], "Pan, or drag with the right button", undefined, "Space+drag"],
      [["F", "0"], "Fit", view.fit],
      [["?"], "This list", () => setDesk({ showsKeys: true })],
    ],
    Suggestions: [
      [["Y"], "Accept one", () => commands.accept(first)],
      [["X"], "Reject one", () => commands.reject(first)],
      [["L"], "Look-alikes of the selected box", commands.findLookAlikes],
    ],
    "All suggestions": [
      [["Shift+Y"], "Accept all", () => commands.accept(suggestions)],
      [["Shift+X"], "Reject all", () => commands.reject(suggestions)],
    ],
  };

  useWindowEvent("keydown", (event) => {
    const key = nameOf(event);
    const binding = Object.values(groups)
      .flat()
      .find(([keys]) => keys.includes(key));
    if (binding && !isTaken(event)) {
      event.preventDefault();
      binding[2]?.(key);
    }
  });

  return (
    <Modal
      opened={showsKeys}
      onClose={() => setDesk({ showsKeys: false })}
      title="Keys"
      size={760}
      closeButtonProps={{ "aria-label": "Close" }}
    >
      <SimpleGrid cols={2} spacing="xl" verticalSpacing="md">
        {Object.entries(groups).map(([title, bindings]) => (
          <Section key={title} title={title}>
            <Stack gap={4}>
              {bindings.map(([keys, meaning, , shown]) => (
                <Group key={meaning} gap={4} wrap="nowrap">
                  <Text size="sm" flex={1}>
                    {meaning}
                  </Text>
                  {(shown ? [shown] : keys).map((key) => (
                    <Kbd key={key} size="xs">
                      {key}
                    </Kbd>
                  ))}
                </Group>
              ))}
            </Stack>
          </Section>
        ))}
      </SimpleGrid>
    </Modal>
  );
}
