import { Button, Stack, Switch, Text, UnstyledButton } from "@mantine/core";
import { IconListSearch } from "@tabler/icons-react";
import { useMutation } from "@tanstack/react-query";
import { Thumbnail } from "../frame/ImageList";
import { Hint, JobStatus, Section } from "../frame/parts";
import { call } from "../server/http";
import { isRunning, overviewQuery, queryClient, useImages, useOverview, useReview } from "../server/queries";
import type { Review } from "../server/types";
import { goTo, setDesk, useDesk } from "../state/desk";
import { allSaved, useSheets } from "../state/sheets";
import { count } from "../words";
import { DOUBT_WORDS, stands } from "./doubts";

const MOST_LISTED = 30; // the next ones move up as these are mended

export function NextPanel() {
  const { reviewing, search } = useOverview();
  const review = useReview();
  const start = useMutation({
    mutationFn: () => allSaved().then(() => call("POST", "review")),
    onSuccess: () => setDesk({ isRanked: true }),
    onSettled() {
      // One that has ended already is never seen to run, and so would not be asked for.
      const job = queryClient.getQueryData(overviewQuery.queryKey)?.reviewing;
      if (job && !isRunning(job)) queryClient.invalidateQueries({ queryKey: ["review"] });
    },
  });
  const hasFindings = review && review.order.length + review.checked > 0;
  return (
    <Stack>
      <Section title="Where your time helps most">
        <Hint>
          {search
            ? "The model looks through the folder. It puts first the images that it is least sure of, and checks the labels of those that are done."
            : "Add a class or learn first, so that the model has something to look for."}
        </Hint>
        {!isRunning(reviewing) && (
          <Button
            size="xs"
            variant="light"
            leftSection={<IconListSearch size={16} />}
            disabled={!search}
            loading={start.isPending}
            onClick={() => start.mutate()}
          >
            {hasFindings ? "Look again" : "Look through the folder"}
          </Button>
        )}
        <JobStatus job={reviewing} route="review" />
      </Section>
      {hasFindings && !isRunning(reviewing) && (
        <>
          <Order review={review} />
          <Doubts review={review} />
        </>
      )}
    </Stack>
  );
}

function Order({ review: { order } }: { review: Review }) {
  const isRanked = useDesk((desk) => desk.isRanked);
  const done = new Set(useImages().flatMap((row) => (row.status === "done" ? [row.name] : [])));
  const best = order.find((name) => !done.has(name));
  return (
    <Section
      title="Images to label"
      aside={
        <Button size="compact-xs" variant="default" disabled={!best} onClick={() => goTo(best)}>
          Open the first
        </Button>
      }
    >
      <Switch
        size="xs"
        label={`Most useful first (${count(order.length, "image")} ranked)`}
        checked={isRanked}
        onChange={(event) => setDesk({ isRanked: event.currentTarget.checked })}
      />
    </Section>
  );
}

function Doubts({ review: { doubts, checked } }: { review: Review }) {
  const [sheets, shown] = [useSheets(), useDesk((desk) => desk.doubt)];
  const standing = [...doubts.entries()].filter(([, doubt]) => {
    const labels = sheets[doubt.image]?.labels;
    return !labels || stands(doubt, labels);
  });
  return (
    <Section title="Likely mistakes">
      <Hint>
        {checked
          ? `${standing.length || "None"} in ${count(checked, "image")} checked.`
          : "Labels are checked once the model has learned their classes."}
      </Hint>
      <div>
        {standing.slice(0, MOST_LISTED).map(([place, doubt]) => (
          <UnstyledButton
            key={place}
            className="row"
            w="100%"
            p={4}
            data-chosen={doubt === shown || undefined}
            onClick={() => goTo(doubt.image, doubt)}
          >
            <Thumbnail name={doubt.image} />
            <div style={{ minWidth: 0 }}>
              <Text size="xs" fw={500} className="wraps">
                {DOUBT_WORDS[doubt.kind].tell(doubt)}
              </Text>
              <Text size="xs" c="dimmed" truncate>
                {doubt.image}
              </Text>
            </div>
          </UnstyledButton>
        ))}
      </div>
    </Section>
  );
}
