export const count = (number: number, one: string, many = `${one}s`) =>
  `${number.toLocaleString("en")} ${number === 1 ? one : many}`;

export const percent = (score: number) => `${Math.round(score * 100)}%`;

export const lastPart = (path: string) => path.split(/[\\/]/).at(-1) ?? path;
