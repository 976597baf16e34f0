import { Box, Center, Loader, Tabs } from "@mantine/core";
import { IconKey, IconPhotoOff, IconPlugConnectedX } from "@tabler/icons-react";
import { useQuery } from "@tanstack/react-query";
import { useEffect } from "react";
import { LabelPanel } from "../panels/LabelPanel";
import { LearnPanel } from "../panels/LearnPanel";
import { NextPanel } from "../panels/NextPanel";
import { UsePanel } from "../panels/UsePanel";
import { hasStatus } from "../server/http";
import { imagesQuery, overviewQuery } from "../server/queries";
import { useCommands } from "../state/commands";
import { goToFirst, setDesk, type Tab, useDesk } from "../state/desk";
import { useRoute } from "../state/route";
import { fetchImage, useScene } from "../state/scene";
import { resumeUnsaved } from "../state/sheets";
import { Editor } from "./Editor";
import { Header } from "./Header";
import { ImageList } from "./ImageList";
import { Blank } from "./parts";

export function App() {
  const overview = useQuery(overviewQuery);
  const images = useQuery({ ...imagesQuery, refetchInterval: ({ state }) => !state.data?.length && 2000 });
  const hasImage = useDesk((desk) => desk.image !== "");
  const rows = overview.data && images.data;
  useEffect(() => {
    if (!rows?.length || hasImage) return;
    resumeUnsaved(rows);
    goToFirst(rows);
    fetchImage(useDesk.getState().image);
  }, [rows, hasImage]);

  if (hasImage) return <Studio lost={overview.error} />;
  const error = overview.error ?? images.error;
  return (
    <Box component="main" h="100dvh">
      {hasStatus(error, 401) ? (
        <Blank icon={IconKey} title="This page needs its key">
          {error?.message}
        </Blank>
      ) : error ? (
        <Blank icon={IconPlugConnectedX} title="The studio cannot open">
          {error.message}
        </Blank>
      ) : rows?.length === 0 ? (
        <Blank icon={IconPhotoOff} title="No images yet">
          Put some photos in {overview.data?.folder}, and they will show up here.{" "}
          {overview.data?.notices.join(" ")}
        </Blank>
      ) : (
        <Center h="100%">
          <Loader aria-label="Opening" />
        </Center>
      )}
    </Box>
  );
}

function Studio({ lost }: { lost: Error | null }) {
  const route = useRoute();
  const scene = useScene(route);
  const commands = useCommands(scene, route);
  const tab = useDesk((desk) => desk.tab);
  const panels = {
    label: ["Label", <LabelPanel key="label" scene={scene} commands={commands} />],
    learn: ["Learn", <LearnPanel key="learn" />],
    next: ["What next", <NextPanel key="next" />],
    use: ["Use", <UsePanel key="use" />],
  };
  return (
    <div className="studio">
      <Header />
      <ImageList rows={route.listed} />
      <Editor scene={scene} route={route} commands={commands} lost={lost} />
      <Tabs
        component="aside"
        className="column"
        value={tab}
        onChange={(value) => setDesk({ tab: value as Tab })}
      >
        <Tabs.List grow h={45}>
          {Object.entries(panels).map(([value, [title]]) => (
            <Tabs.Tab key={value} value={value} px="xs">
              {title}
            </Tabs.Tab>
          ))}
        </Tabs.List>
        <Tabs.Panel value={tab} className="scrolls" p="sm">
          {panels[tab][1]}
        </Tabs.Panel>
      </Tabs>
    </div>
  );
}
