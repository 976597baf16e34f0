import "@mantine/core/styles.css";
import "@mantine/dropzone/styles.css";
import "@mantine/notifications/styles.css";
import "./studio.css";
import { createTheme, MantineProvider } from "@mantine/core";
import { Notifications } from "@mantine/notifications";
import { QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import { App } from "./frame/App";
import { takeToken } from "./server/http";
import { queryClient } from "./server/queries";

const theme = createTheme({
  primaryColor: "indigo",
  primaryShade: 7,
  defaultRadius: "md",
  cursorType: "pointer",
  respectReducedMotion: true,
  components: { Tooltip: { defaultProps: { openDelay: 400, fz: "xs" } } },
});

takeToken();
addEventListener("hashchange", () => {
  takeToken(); // a restarted studio's address, pasted into this tab
  queryClient.invalidateQueries();
});

// A clicked button does not keep the focus, or Enter would press it again instead of finishing the image.
addEventListener("mousedown", (event) => {
  if (event.target instanceof Element && event.target.closest("button:not([role=dialog] *)")) {
    event.preventDefault();
    if (document.activeElement instanceof HTMLElement) document.activeElement.blur();
  }
});

createRoot(document.getElementById("root") as HTMLElement).render(
  <MantineProvider theme={theme} defaultColorScheme="auto">
    <QueryClientProvider client={queryClient}>
      <Notifications position="bottom-left" limit={3} />
      <App />
    </QueryClientProvider>
  </MantineProvider>,
);
