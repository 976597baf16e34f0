/** Small pieces that several panels share. */

import {
  ActionIcon,
  type ActionIconProps,
  Alert,
  Button,
  Center,
  Group,
  Progress,
  Stack,
  Text,
  ThemeIcon,
  Title,
  Tooltip,
} from "@mantine/core";
import { IconAlertTriangle, type TablerIcon } from "@tabler/icons-react";
import { useMutation } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { call } from "../server/http";
import { isRunning } from "../server/queries";
import type { JobState } from "../server/types";

interface ToolProps extends ActionIconProps {
  label: string;
  keys?: string;
  icon: TablerIcon;
  onClick: () => void;
}

export function Tool({ label, keys, icon: Icon, ...others }: ToolProps) {
  return (
    <Tooltip label={keys ? `${label} (${keys})` : label}>
      <ActionIcon
        variant="subtle"
        color="gray"
        bg={others.disabled ? "none" : undefined}
        aria-label={label}
        {...others}
      >
        <Icon size={others.size === "sm" ? 15 : 18} />
      </ActionIcon>
    </Tooltip>
  );
}

export function Section({
  title,
  aside,
  children,
}: {
  title: string;
  aside?: ReactNode;
  children: ReactNode;
}) {
  return (
    <Stack component="section" gap={6} aria-label={title}>
      <Group justify="space-between" wrap="nowrap">
        <Title order={2} fz="sm">
          {title}
        </Title>
        {aside}
      </Group>
      {children}
    </Stack>
  );
}

export const Hint = ({ children }: { children: ReactNode }) => (
  <Text size="xs" c="dimmed" className="wraps">
    {children}
  </Text>
);

export const Swatch = ({ colour, isDashed }: { colour: string; isDashed?: boolean }) => (
  <span className="swatch" data-dashed={isDashed || undefined} style={{ color: colour }} />
);

/** What stands in a place that has nothing to show. */
export function Blank({
  icon: Icon,
  title,
  children,
}: {
  icon: TablerIcon;
  title: string;
  children: ReactNode;
}) {
  return (
    <Center h="100%" p="xl">
      <Stack align="center" gap="xs" maw={460} ta="center">
        <ThemeIcon size={56} radius="xl" variant="light">
          <Icon size={28} />
        </ThemeIcon>
        <Title order={2} fz="lg">
          {title}
        </Title>
        <Text size="sm" c="dimmed" className="wraps">
          {children}
        </Text>
      </Stack>
    </Center>
  );
}

export function Problem({ title, children }: { title: string; children: ReactNode }) {
  return (
    <Alert color="red" title={title} icon={<IconAlertTriangle />} p="xs" className="wraps">
      {children}
    </Alert>
  );
}

/** A job's progress with its Cancel button, or why it failed. */
export function JobStatus({ job, route }: { job: JobState; route: "learning" | "review" }) {
  const cancel = useMutation({ mutationFn: () => call("DELETE", route) });
  if (job.phase === "failed") return <Problem title="It could not finish">{job.error}</Problem>;
  if (!isRunning(job)) return null;
  return (
    <Stack gap={6}>
      <Progress
        aria-label="Progress"
        value={job.total ? (100 * job.done) / job.total : 100}
        animated={!job.total}
      />
      <Group justify="space-between" wrap="nowrap">
        <Hint>
          {job.stage || "Getting ready"}
          {job.total ? `: ${job.done} of ${job.total}` : "…"}
        </Hint>
        <Button
          size="compact-xs"
          variant="default"
          flex="none"
          loading={job.phase === "cancelling"}
          onClick={() => cancel.mutate()}
        >
          Cancel
        </Button>
      </Group>
    </Stack>
  );
}
