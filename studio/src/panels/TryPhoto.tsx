import { Center, Modal, Stack, Text } from "@mantine/core";
import { Dropzone } from "@mantine/dropzone";
import { useViewportSize } from "@mantine/hooks";
import { IconPhotoUp } from "@tabler/icons-react";
import { useMutation } from "@tanstack/react-query";
import { Image, Layer, Stage } from "react-konva";
import { Outline } from "../canvas/Outline";
import { fitted, onCanvas } from "../canvas/view";
import { Hint, Section } from "../frame/parts";
import { call } from "../server/http";
import { useOverview } from "../server/queries";
import type { Trial } from "../server/types";
import { useClasses } from "../state/classes";
import { isConfident } from "../state/scene";
import { count, percent } from "../words";

async function tryPhoto(file: File) {
  const { found, picture, ...size } = await call<Trial>("POST", "trial", { file });
  const bitmap = await createImageBitmap(new Blob([Uint8Array.fromBase64(picture)]));
  return { size, bitmap, found: found.filter((one) => isConfident(one, null)) };
}

export function TryPhoto() {
  const canRun = useOverview().tasks.some((task) => task.on);
  const trial = useMutation({ mutationFn: tryPhoto });
  return (
    <Section title="Try a photo">
      <Dropzone
        multiple={false}
        disabled={!canRun}
        loading={trial.isPending}
        onDrop={([file]) => file && trial.mutate(file)}
        inputProps={{ "aria-label": "Photo" }}
      >
        <Stack align="center" gap={4} ta="center">
          <IconPhotoUp size={26} stroke={1.5} />
          <Text size="sm">
            {canRun ? "Drop a photo, or click to choose" : "Learn a task, or switch one on"}
          </Text>
          <Hint>The photo is not kept.</Hint>
        </Stack>
      </Dropzone>
      {trial.data && (
        <Modal
          opened
          onClose={trial.reset}
          size="auto"
          centered
          title={`${count(trial.data.found.length, "object")} found`}
          closeButtonProps={{ "aria-label": "Close" }}
        >
          <Findings {...trial.data} />
        </Modal>
      )}
    </Section>
  );
}

function Findings({ size, bitmap, found }: Awaited<ReturnType<typeof tryPhoto>>) {
  const { colourOf } = useClasses();
  const viewport = useViewportSize();
  const { scale } = fitted(size, { width: viewport.width * 0.8, height: viewport.height * 0.75 }, 0);
  const placement = { x: 0, y: 0, scale };
  const whole = onCanvas([0, 0, size.width, size.height], placement);
  return (
    <Center>
      <Stage width={Math.ceil(whole.width)} height={Math.ceil(whole.height)} listening={false}>
        <Layer>
          <Image image={bitmap} {...whole} />
          {[...found.entries()].map(([place, one]) => (
            <Outline
              key={place}
              place={onCanvas(one.corners, placement)}
              colour={colourOf(one.label)}
              caption={`${one.label} ${percent(one.score)}`}
            />
          ))}
        </Layer>
      </Stage>
    </Center>
  );
}
