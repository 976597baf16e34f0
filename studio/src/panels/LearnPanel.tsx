import { Autocomplete, Badge, Button, Group, Loader, Stack, Text, Tooltip } from "@mantine/core";
import { IconArrowBackUp, IconBolt } from "@tabler/icons-react";
import { useMutation } from "@tanstack/react-query";
import { Hint, JobStatus, Section, Swatch } from "../frame/parts";
import { call } from "../server/http";
import { isRunning, useChoice, useOverview } from "../server/queries";
import type { ClassChange, Outcome } from "../server/types";
import { useClasses } from "../state/classes";
import { setDesk } from "../state/desk";
import { allSaved } from "../state/sheets";
import { count } from "../words";

const NOTICEABLE = 3; // points of AP. A few held-out images cannot tell less from chance.

function useLearning() {
  return useMutation({
    mutationFn: async (force: boolean) => {
      await allSaved();
      await call("POST", "learning", { query: { force: String(force) } });
    },
  });
}

export function LearnButton() {
  const { learning, unlearned } = useOverview();
  const start = useLearning();
  const isBusy = isRunning(learning) || start.isPending;
  function press() {
    setDesk({ tab: "learn" });
    if (!isBusy && unlearned) start.mutate(false);
  }
  return (
    <Tooltip
      label={unlearned ? `${count(unlearned, "image")} to learn from` : "Mark more images as done first"}
      disabled={isBusy}
    >
      <Button
        size="xs"
        fz="sm"
        miw={124}
        variant={unlearned && !isBusy ? "filled" : "light"}
        aria-label={isBusy ? "Learning" : "Learn"}
        leftSection={isBusy ? <Loader size={14} /> : <IconBolt size={16} />}
        rightSection={
          !isBusy &&
          unlearned > 0 && (
            <Badge size="sm" variant="white" px={6}>
              {unlearned}
            </Badge>
          )
        }
        onClick={press}
      >
        {isBusy ? "Learning" : "Learn"}
      </Button>
    </Tooltip>
  );
}

export function LearnPanel() {
  const { task, tasks, learning, outcome, unlearned } = useOverview();
  const choice = useChoice();
  const rename = (name: string) =>
    name.trim() && name.trim() !== task && choice.mutate({ task: name.trim() });
  return (
    <Stack>
      {isRunning(learning) ? (
        <Section title="Learning">
          <JobStatus job={learning} route="learning" />
          <Hint>You can go on labelling meanwhile.</Hint>
        </Section>
      ) : (
        <>
          <JobStatus job={learning} route="learning" />
          {learning.phase === "cancelled" && <Text size="sm">Cancelled. Nothing was changed.</Text>}
          {outcome && <Lesson outcome={outcome} />}
          {(!outcome || unlearned > 0) && (
            <Text size="sm">
              {unlearned
                ? `The model has yet to learn from ${count(unlearned, "image")}. Press Learn, above.`
                : "There is nothing new to learn from. Mark a few images as done, and press Learn."}
            </Text>
          )}
        </>
      )}
      <Autocomplete
        key={task}
        size="xs"
        label="Task to teach"
        description="Choose one to update, or type a new name. Other tasks never change."
        defaultValue={task}
        data={tasks.map((one) => one.name)}
        filter={({ options }) => options}
        onOptionSubmit={rename}
        disabled={isRunning(learning)}
        onBlur={(event) => rename(event.currentTarget.value)}
        onKeyDown={(event) => event.key === "Enter" && event.currentTarget.blur()}
      />
    </Stack>
  );
}

const isTested = ({ classes }: Outcome) => classes.some((one) => one.after.ap !== null);

function summary(outcome: Outcome) {
  const { action, task, images, scored_images } = outcome;
  const from = count(images, "image");
  const scored = isTested(outcome) ? `, and tested on ${scored_images} more` : "";
  return {
    created: `Learned “${task}” from ${from}${scored}.`,
    relearned: `Learned “${task}” afresh from ${from}${scored}.`,
    updated: `Updated “${task}” with ${from}${scored}.`,
    declined: `These images would have made “${task}” worse, so it was left as it was.`,
    undone: "Undone. The model is as it was before.",
  }[action];
}

/** By the held-out score where there is one, and else by the count of mistakes. */
function verdict({ before, after, checked_boxes }: ClassChange): [words: string, colour: string] {
  if (after.ap === null && !(checked_boxes + before.false + after.false)) return ["Not checked", "gray"];
  const gain =
    before.ap !== null && after.ap !== null
      ? Math.trunc((after.ap - before.ap) / NOTICEABLE)
      : after.found - after.false - (before.found - before.false);
  return gain > 0 ? ["Better", "teal"] : gain < 0 ? ["Worse", "red"] : ["About the same", "gray"];
}

const was = (before: number | null, after: number) =>
  before === null || Math.round(before) === Math.round(after) ? "" : ` (was ${Math.round(before)})`;

function detail({ before, after, checked_boxes, has_too_few_boxes }: ClassChange) {
  return [
    checked_boxes && `Finds ${after.found} of ${checked_boxes}${was(before.found, after.found)}.`,
    before.false + after.false &&
      `${count(after.false, "false box", "false boxes")}${was(before.false, after.false)}.`,
    after.ap !== null && `Test score ${Math.round(after.ap)}${was(before.ap, after.ap)}.`,
    has_too_few_boxes && "Needs more examples.",
  ]
    .filter(Boolean)
    .join(" ");
}

function Lesson({ outcome }: { outcome: Outcome }) {
  const { colourOf } = useClasses();
  const [undo, start] = [useMutation({ mutationFn: () => call("POST", "learning/undo") }), useLearning()];
  const button = { size: "compact-xs", variant: "default" };
  if (outcome.action === "undone") return <Text size="sm">{summary(outcome)}</Text>;
  return (
    <Section
      title="What changed"
      aside={
        outcome.action === "declined" ? (
          <Button {...button} onClick={() => start.mutate(true)}>
            Learn anyway
          </Button>
        ) : (
          <Button
            {...button}
            leftSection={<IconArrowBackUp size={14} />}
            loading={undo.isPending}
            onClick={() => undo.mutate()}
          >
            Undo lesson
          </Button>
        )
      }
    >
      <Text size="sm" className="wraps">
        {summary(outcome)}
      </Text>
      {outcome.classes.map((one) => {
        const [words, colour] = verdict(one);
        return (
          <div key={one.name}>
            <Group gap={8} wrap="nowrap">
              <Swatch colour={colourOf(one.name)} />
              <Text size="sm" fw={500} truncate flex={1}>
                {one.name}
              </Text>
              <Badge size="sm" variant="light" color={colour} tt="none" flex="none">
                {words}
              </Badge>
            </Group>
            <Text size="xs" c="dimmed" pl={22}>
              {detail(one)}
            </Text>
          </div>
        );
      })}
      <Hint>
        Boxes are counted in {count(outcome.checked_images, "image")} of this lesson, so expect less of new
        ones.{" "}
        {isTested(outcome) &&
          "A test score is average precision, out of 100, on images that were kept out of it."}
      </Hint>
    </Section>
  );
}
