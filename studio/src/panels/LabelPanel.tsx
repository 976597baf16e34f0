import { Kbd, List, Paper, Stack, Text, TextInput, Title, UnstyledButton } from "@mantine/core";
import { IconCheck, IconPlus, IconTrash, IconX } from "@tabler/icons-react";
import type { ReactNode } from "react";
import { Hint, Section, Swatch, Tool } from "../frame/parts";
import { useChoice, useImages, useOverview } from "../server/queries";
import { tidyName, useClasses } from "../state/classes";
import type { Commands } from "../state/commands";
import { setDesk } from "../state/desk";
import type { Scene } from "../state/scene";
import { percent } from "../words";

interface RowProps {
  label: string;
  colour: string;
  isChosen: boolean;
  isSuggested?: boolean;
  note?: ReactNode;
  onClick: () => void;
  children?: ReactNode;
}

function Row({ label, colour, isChosen, isSuggested, note, onClick, children }: RowProps) {
  return (
    <li className="row" data-chosen={isChosen || undefined}>
      <UnstyledButton className="row-button" aria-pressed={isChosen} onClick={onClick}>
        <Swatch colour={colour} isDashed={isSuggested} />
        <Text size="sm" truncate flex={1} fs={isSuggested ? "italic" : undefined} title={label}>
          {label}
        </Text>
        <Hint>{note}</Hint>
      </UnstyledButton>
      {children}
    </li>
  );
}

const Rows = ({ label, children }: { label: string; children: ReactNode }) => (
  <Stack component="ul" gap={0} m={0} p={0} aria-label={label}>
    {children}
  </Stack>
);

export function LabelPanel({
  scene: { sheet, suggestions },
  commands,
}: {
  scene: Scene;
  commands: Commands;
}) {
  const { colourOf } = useClasses();
  const isNew = !useImages().some((row) => row.status === "done");
  const boxes = sheet?.labels.boxes ?? [];
  const isBare = !boxes.length && !suggestions.length;
  return (
    <Stack>
      <Classes commands={commands} />
      {!isBare && (
        <Section title="In this image">
          <div>
            <Rows label="Boxes">
              {[...boxes.entries()].map(([place, box]) => (
                <Row
                  key={place}
                  label={box.label}
                  colour={colourOf(box.label)}
                  isChosen={box === commands.box}
                  onClick={() => setDesk({ selected: place })}
                >
                  <Tool label="Delete" icon={IconTrash} size="sm" onClick={() => commands.remove(place)} />
                </Row>
              ))}
            </Rows>
            <Rows label="Suggestions">
              {[...suggestions.entries()].map(([place, one]) => (
                <Row
                  key={place}
                  label={one.label}
                  colour={colourOf(one.label)}
                  note={percent(one.score)}
                  isSuggested
                  isChosen={one === commands.suggestion}
                  onClick={() => setDesk({ selected: one })}
                >
                  <Tool
                    label="Accept"
                    icon={IconCheck}
                    size="sm"
                    color="teal"
                    onClick={() => commands.accept([one])}
                  />
                  <Tool label="Reject" icon={IconX} size="sm" onClick={() => commands.reject([one])} />
                </Row>
              ))}
            </Rows>
          </div>
        </Section>
      )}
      {isNew && <FirstSteps />}
    </Stack>
  );
}

function Classes({ commands }: { commands: Commands }) {
  const { classes } = useOverview();
  const { active, colourOf } = useClasses();
  const choice = useChoice();

  function add(form: FormData) {
    const name = tidyName(String(form.get("class")));
    if (name) choice.mutate({ add_class: name }, { onSuccess: () => setDesk({ chosenClass: name }) });
  }

  function remove(name: string) {
    choice.mutate({ remove_class: name });
    if (name === active) setDesk({ chosenClass: null });
  }

  return (
    <Section title="Classes">
      <form action={add}>
        <TextInput
          name="class"
          size="xs"
          aria-label="New class"
          placeholder="Type a class's name, then Enter"
          autoComplete="off"
          maxLength={200}
          leftSection={<IconPlus size={14} />}
          onKeyDown={(event) => event.key === "Escape" && event.currentTarget.blur()}
        />
      </form>
      <div className="scrolls" style={{ flex: "none", maxHeight: 270 }}>
        <Rows label="Classes">
          {classes.map(({ name, boxes, removable }, place) => (
            <Row
              key={name}
              label={name}
              colour={colourOf(name)}
              note={boxes || ""}
              isChosen={name === active}
              onClick={() => commands.chooseClass(name)}
            >
              {removable && <Tool label="Remove class" icon={IconX} size="sm" onClick={() => remove(name)} />}
              <Kbd size="xs" style={{ visibility: place < 9 ? undefined : "hidden" }}>
                {(place + 1) % 10}
              </Kbd>
            </Row>
          ))}
        </Rows>
      </div>
    </Section>
  );
}

function FirstSteps() {
  return (
    <Paper p="sm" bg="var(--mantine-primary-color-light)">
      <Title order={2} fz="sm" mb={6}>
        Teach the model in four steps
      </Title>
      <List type="ordered" size="sm" spacing={6}>
        <List.Item>
          <b>Name</b> what you want to find, above. The model suggests boxes straight away.
        </List.Item>
        <List.Item>
          <b>Accept</b> the right ones, and drag on the image to draw the rest.
        </List.Item>
        <List.Item>
          Press <b>Done</b> once every object has its box.
        </List.Item>
        <List.Item>
          After five or ten images, press <b>Learn</b>. Then correct, and repeat.
        </List.Item>
      </List>
    </Paper>
  );
}
