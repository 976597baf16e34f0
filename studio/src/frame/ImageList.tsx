import { Progress, SegmentedControl, Stack, Text, UnstyledButton } from "@mantine/core";
import { IconAlertTriangle, IconCircleCheckFilled, IconProgress } from "@tabler/icons-react";
import { useQuery } from "@tanstack/react-query";
import { useVirtualizer } from "@tanstack/react-virtual";
import { memo, useEffect, useRef } from "react";
import { pictureQuery, useImages } from "../server/queries";
import type { ImageRow } from "../server/types";
import { type Filter, goTo, setDesk, useDesk } from "../state/desk";
import { count } from "../words";
import { Hint } from "./parts";

const ROW_HEIGHT = 52;
const FILTERS: { value: Filter; label: string }[] = [
  { value: "all", label: "All" },
  { value: "remaining", label: "To do" },
  { value: "done", label: "Done" },
];
const MARKS = {
  new: null,
  started: <IconProgress size={18} color="var(--mantine-color-yellow-7)" aria-label="Started" />,
  done: <IconCircleCheckFilled size={18} color="var(--mantine-color-teal-6)" aria-label="Done" />,
  damaged: <IconAlertTriangle size={18} color="var(--mantine-color-red-6)" aria-label="Damaged" />,
};

/** Only the rows in view exist, so a folder may be of any size. */
export const ImageList = memo(({ rows }: { rows: ImageRow[] }) => {
  const images = useImages();
  const [image, filter] = [useDesk((desk) => desk.image), useDesk((desk) => desk.filter)];
  const scroller = useRef<HTMLDivElement>(null);
  const list = useVirtualizer({
    count: rows.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => ROW_HEIGHT,
    overscan: 2,
  });
  const at = rows.findIndex((row) => row.name === image);
  useEffect(() => {
    if (at >= 0) list.scrollToIndex(at);
  }, [list, at]);

  const done = images.filter((row) => row.status === "done").length;
  return (
    <nav className="column" aria-label="Images">
      <Stack gap={6} p="xs">
        <SegmentedControl
          size="xs"
          data={FILTERS}
          value={filter}
          onChange={(value) => setDesk({ filter: value })}
        />
        <Progress aria-label="Images done" size="xs" color="teal" value={(100 * done) / images.length} />
        <Hint>
          {done.toLocaleString("en")} of {count(images.length, "image")} done
        </Hint>
      </Stack>
      <div ref={scroller} className="scrolls">
        <div style={{ position: "relative", height: list.getTotalSize() }}>
          {list.getVirtualItems().map(({ index, start }) => {
            const row = rows[index];
            return row && <Row key={row.name} row={row} top={start} isOpen={index === at} />;
          })}
        </div>
        {!rows.length && (
          <Text size="sm" c="dimmed" ta="center" p="md">
            {filter === "done" ? "No image is done yet." : "No image is left to do."}
          </Text>
        )}
      </div>
    </nav>
  );
});

const Row = memo(
  ({ row: { name, status, boxes }, top, isOpen }: { row: ImageRow; top: number; isOpen: boolean }) => (
    <UnstyledButton
      className="row"
      pos="absolute"
      top={top}
      left={4}
      w="calc(100% - 8px)"
      h={ROW_HEIGHT}
      px={5}
      title={name}
      tabIndex={-1} // A and D walk the list, which Tab could never leave
      data-chosen={isOpen || undefined}
      aria-current={isOpen}
      onClick={() => goTo(name)}
    >
      <Thumbnail name={name} />
      <div style={{ flex: 1, minWidth: 0 }}>
        <Text size="xs" fw={500} truncate>
          {name}
        </Text>
        <Hint>{boxes ? count(boxes, "box", "boxes") : status === "done" ? "Nothing here" : ""}</Hint>
      </div>
      {MARKS[status]}
    </UnstyledButton>
  ),
);

export function Thumbnail({ name }: { name: string }) {
  const { data } = useQuery(pictureQuery("thumbnail", name));
  const canvas = useRef<HTMLCanvasElement>(null);
  useEffect(() => {
    if (data) canvas.current?.getContext("2d")?.drawImage(data, 0, 0);
  }, [data]);
  return <canvas ref={canvas} className="thumbnail" width={data?.width} height={data?.height} />;
}
