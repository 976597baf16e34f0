import react from "@vitejs/plugin-react";
import { defineConfig } from "vite";

export default defineConfig({
  plugins: [react()],
  build: {
    outDir: "../det_lynx/studio/page",
    emptyOutDir: true,
    license: { fileName: "licences.txt" },
    rolldownOptions: {
      // The built copy is committed. With fixed names and libraries apart, a change rewrites one small file.
      output: {
        entryFileNames: "assets/studio.js",
        chunkFileNames: "assets/[name].js",
        assetFileNames: "assets/[name][extname]",
        codeSplitting: {
          groups: [
            { name: "react", test: /node_modules\/(react|react-dom|scheduler)\// },
            { name: "canvas", test: /node_modules\/(konva|react-konva|react-reconciler)\// },
            { name: "libraries", test: /node_modules/ },
          ],
        },
      },
    },
  },
});
