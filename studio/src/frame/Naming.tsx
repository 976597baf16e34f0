import { Autocomplete, Button, Group, Modal } from "@mantine/core";
import { useChoice } from "../server/queries";
import { tidyName, useClasses } from "../state/classes";
import type { Commands } from "../state/commands";
import { setDesk, useDesk } from "../state/desk";

/** Asks for the class of the first box, or of one that is renamed. */
export function Naming({ commands }: { commands: Commands }) {
  const naming = useDesk((desk) => desk.naming);
  const { known } = useClasses();
  const choice = useChoice();
  const close = () => setDesk({ naming: null });

  function name(text: string) {
    const label = tidyName(text);
    if (!label || naming === null) return;
    if (typeof naming === "number") commands.change(naming, { label });
    else commands.add(naming, label);
    choice.mutate({ add_class: label });
    setDesk({ naming: null, chosenClass: label });
  }

  return (
    <Modal
      opened={naming !== null}
      onClose={close}
      title="What is in this box?"
      closeButtonProps={{ "aria-label": "Close" }}
      size="sm"
      returnFocus={false}
      transitionProps={{ duration: 0 }}
      overlayProps={{ backgroundOpacity: 0.2 }}
    >
      <form action={(form) => name(String(form.get("class")))}>
        <Group gap="xs" wrap="nowrap">
          <Autocomplete
            name="class"
            aria-label="Class"
            placeholder="A class's name"
            data={known}
            limit={8}
            maxLength={200}
            flex={1}
            onOptionSubmit={name}
            data-autofocus
          />
          <Button type="submit">Name it</Button>
        </Group>
      </form>
    </Modal>
  );
}
