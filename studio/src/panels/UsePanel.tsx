import { Button, Code, FileButton, Group, Stack, Switch, Text } from "@mantine/core";
import { notifications } from "@mantine/notifications";
import { IconDownload, IconTrash, IconUpload } from "@tabler/icons-react";
import { useMutation } from "@tanstack/react-query";
import { useRef } from "react";
import { Hint, Section, Tool } from "../frame/parts";
import { call, download } from "../server/http";
import { useChoice, useOverview } from "../server/queries";
import type { TaskRow } from "../server/types";
import { allSaved } from "../state/sheets";
import { lastPart } from "../words";
import { TryPhoto } from "./TryPhoto";

export function UsePanel() {
  return (
    <Stack gap="lg">
      <TryPhoto />
      <Tasks />
      <Export />
    </Stack>
  );
}

function Tasks() {
  const { tasks } = useOverview();
  const forgetFile = useRef<() => void>(null);
  const add = useMutation({
    mutationFn: (file: File) => call<string>("POST", "task", { file }),
    onSettled: () => forgetFile.current?.(),
  });
  const restore = useMutation({
    mutationFn: (name: string) => call("POST", "task/undo", { query: { name } }),
  });
  const remove = useMutation({
    mutationFn: (name: string) => call("DELETE", "task", { query: { name } }),
    onSuccess(_, name) {
      function undo() {
        notifications.hide(id);
        restore.mutate(name);
      }
      const id = notifications.show({
        autoClose: 15_000,
        message: (
          <Group justify="space-between" wrap="nowrap">
            Removed “{name}”.
            <Button size="compact-xs" variant="default" flex="none" onClick={undo}>
              Bring it back
            </Button>
          </Group>
        ),
      });
    },
  });
  return (
    <Section
      title="Tasks"
      aside={
        <FileButton accept=".safetensors" resetRef={forgetFile} onChange={(file) => file && add.mutate(file)}>
          {(props) => (
            <Button
              {...props}
              size="compact-xs"
              variant="default"
              leftSection={<IconUpload size={14} />}
              loading={add.isPending}
            >
              Add a file
            </Button>
          )}
        </FileButton>
      }
    >
      {tasks.map((task) => (
        <Task key={task.name} task={task} onRemove={() => remove.mutate(task.name)} />
      ))}
      {!tasks.length && <Hint>The model has no tasks yet. Press Learn, or add a task's file.</Hint>}
    </Section>
  );
}

function Task({ task: { name, classes, on }, onRemove }: { task: TaskRow; onRemove: () => void }) {
  const choice = useChoice();
  const save = useMutation({ mutationFn: () => download("task", { name }, `${name}.safetensors`) });
  return (
    <Group gap={6} wrap="nowrap">
      <Switch
        size="xs"
        aria-label={`Suggest with ${name}`}
        checked={on}
        onChange={() => choice.mutate(on ? { switch_off: name } : { switch_on: name })}
      />
      <div style={{ flex: 1, minWidth: 0, paddingLeft: 4 }}>
        <Text size="sm" fw={500} truncate>
          {name}
        </Text>
        <Text size="xs" c="dimmed" truncate title={classes.join(", ")}>
          {classes.join(", ")}
        </Text>
      </div>
      <Tool label={`Download ${name}`} icon={IconDownload} size="sm" onClick={() => save.mutate()} />
      <Tool label={`Remove ${name}`} icon={IconTrash} size="sm" onClick={onRemove} />
    </Group>
  );
}

function Export() {
  const { folder, labels_folder } = useOverview();
  const save = useMutation({
    mutationFn: (format: string) =>
      allSaved().then(() => download("export", { format }, `${lastPart(folder)}-${format}.zip`)),
  });
  return (
    <Section title="Export labels">
      <Hint>A zip of the images that are done, with their labels.</Hint>
      <Group gap="xs" grow>
        {["coco", "yolo", "voc"].map((format) => (
          <Button
            key={format}
            size="xs"
            variant="default"
            loading={save.isPending && save.variables === format}
            onClick={() => save.mutate(format)}
          >
            {format.toUpperCase()}
          </Button>
        ))}
      </Group>
      <Hint>
        Your edits are always saved, as LabelMe files, in <Code fz="xs">{labels_folder}</Code>
      </Hint>
    </Section>
  );
}
