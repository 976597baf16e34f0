import { useOverview } from "../server/queries";
import { useDesk } from "./desk";

/** Bright enough to stand out on a photo and to carry black text. */
const COLOURS = [
  ...["#ffc233", "#38c6ff", "#ff6fae", "#5fe07c", "#b794ff", "#ff8a4c"],
  ...["#34e3cf", "#d4ec4a", "#8fa8ff", "#ff6b6b", "#f08cf5", "#d9b38c"],
];

export function useClasses() {
  const { classes, tasks } = useOverview();
  const chosen = useDesk((desk) => desk.chosenClass);
  const names = classes.map((one) => one.name);
  const known = [...new Set([...names, ...tasks.flatMap((task) => task.classes)])];
  return {
    names,
    known,
    active: chosen ?? names[0],
    colourOf: (name: string) => COLOURS[known.indexOf(name) % COLOURS.length] ?? "#e9ecef",
  };
}

/** As the server spells it, so that names which look alike are one class. */
export const tidyName = (text: string) => text.trim().replace(/\s+/g, " ").normalize();
