import {
  Badge,
  Group,
  Text,
  Title,
  Tooltip,
  useComputedColorScheme,
  useMantineColorScheme,
} from "@mantine/core";
import { IconKeyboard, IconMoon, IconSun } from "@tabler/icons-react";
import { LearnButton } from "../panels/LearnPanel";
import { useOverview } from "../server/queries";
import { setDesk } from "../state/desk";
import { isUnsaved, useSheets } from "../state/sheets";
import { lastPart } from "../words";
import { Tool } from "./parts";

export function Header() {
  const { model, folder, labels_folder } = useOverview();
  const { setColorScheme } = useMantineColorScheme();
  const isDark = useComputedColorScheme() === "dark";
  const saving = useSheets((sheets) => {
    const unsaved = Object.values(sheets).filter(isUnsaved);
    return unsaved.some((one) => one.problem) ? "Not saved" : unsaved.length ? "Saving" : "Saved";
  });
  return (
    <Group component="header" px="sm" gap="sm" wrap="nowrap">
      <img src="/assets/icon.svg" alt="" width={26} height={26} />
      <Title order={1} fz="md" textWrap="nowrap">
        det-lynx studio
      </Title>
      <Text size="sm" c="dimmed" truncate flex={1} title={`${folder}\n${model}`}>
        Teaching {lastPart(model)} from {lastPart(folder)}
      </Text>
      <Tooltip label={`Labels are in ${labels_folder}`}>
        <Badge
          role="status"
          variant={saving === "Not saved" ? "filled" : "dot"}
          color={{ Saved: "teal", Saving: "yellow", "Not saved": "red" }[saving]}
          tt="none"
          fw={500}
        >
          {saving}
        </Badge>
      </Tooltip>
      <Tool label="Keys" keys="?" icon={IconKeyboard} onClick={() => setDesk({ showsKeys: true })} />
      <Tool
        label={isDark ? "Light theme" : "Dark theme"}
        icon={isDark ? IconSun : IconMoon}
        onClick={() => setColorScheme(isDark ? "light" : "dark")}
      />
      <LearnButton />
    </Group>
  );
}
