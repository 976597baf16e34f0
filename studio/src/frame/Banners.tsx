import { Alert, Button, Group, Text } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import { useShallow } from "zustand/shallow";
import { DOUBT_WORDS, mend } from "../panels/doubts";
import { useOverview } from "../server/queries";
import { setDesk, useDesk } from "../state/desk";
import type { Scene } from "../state/scene";
import { settleConflict, useSheets } from "../state/sheets";

function Banner({
  color,
  actions = {},
  children,
}: {
  color: string;
  actions?: Record<string, () => void>;
  children: ReactNode;
}) {
  return (
    <Alert color={color} radius={0} py={6} px="sm" flex="none">
      <Group gap="xs" wrap="nowrap">
        <Text size="sm" flex={1} className="wraps" lineClamp={4}>
          {children}
        </Text>
        {Object.entries(actions).map(([label, act]) => (
          <Button key={label} size="compact-xs" variant="default" onClick={() => act()}>
            {label}
          </Button>
        ))}
      </Group>
    </Alert>
  );
}

/** All that needs the user's attention, above the image. */
export function Banners({ scene, lost }: { scene: Scene; lost: Error | null }) {
  const { notices } = useOverview();
  const [seen, setSeen] = useState<string[]>([]);
  const doubt = useDesk((desk) => desk.doubt);
  const stuck = useSheets(
    useShallow((sheets) => Object.keys(sheets).filter((name) => sheets[name]?.problem)),
  );
  const problemOf = (name: string) => useSheets.getState()[name]?.problem;
  const settle = useMutation({
    mutationFn: (choice: Parameters<typeof settleConflict>) => settleConflict(...choice),
  });
  const conflict = stuck.find((name) => problemOf(name)?.isConflict);
  const failure = stuck.map(problemOf).find((problem) => !problem?.isConflict);
  return (
    <>
      {failure ? (
        <Banner color="red">
          <b>Not saved.</b> {(lost ?? failure).message} Your edits are kept in this browser, and saved as soon
          as that works.
        </Banner>
      ) : (
        lost && <Banner color="red">{lost.message}</Banner>
      )}
      {conflict && (
        <Banner
          color="orange"
          actions={{
            "Keep mine": () => settle.mutate([conflict, "mine"]),
            "Use theirs": () => settle.mutate([conflict, "theirs"]),
          }}
        >
          <b>Not saved.</b> The labels of {conflict} were changed in another tab or program. Undo brings back
          the version that you pass over.
        </Banner>
      )}
      {scene.suggestionError && !lost && !scene.error && (
        <Banner color="red" actions={{ "Try again": scene.suggestAgain }}>
          <b>No suggestions.</b> {scene.suggestionError.message}
        </Banner>
      )}
      {notices
        .filter((notice) => !seen.includes(notice))
        .map((notice) => (
          <Banner key={notice} color="yellow" actions={{ Dismiss: () => setSeen([...seen, notice]) }}>
            {notice}
          </Banner>
        ))}
      {doubt && scene.sheet && (
        <Banner
          color="orange"
          actions={{
            [DOUBT_WORDS[doubt.kind].remedy]: () => mend(doubt),
            "Leave it": () => setDesk({ doubt: null }),
          }}
        >
          {DOUBT_WORDS[doubt.kind].tell(doubt)}
        </Banner>
      )}
    </>
  );
}
