/** The labels of the images that have been opened: editing, undo, and saving each edit at once. */

import { create } from "zustand";
import { call, hasStatus } from "../server/http";
import { imagesQuery, overviewQuery, queryClient } from "../server/queries";
import type { ImageRow, Labels, Revised, Stored } from "../server/types";

const RETRY_MS = 2000;

/** One image's labels. They are unsaved while `labels` is not `saved`. */
export interface Sheet extends Stored {
  saved: Labels | null;
  past: Labels[];
  future: Labels[];
  problem?: { message: string; isConflict: boolean };
}

export const useSheets = create<Record<string, Sheet>>(() => Object.create(null));

export const isUnsaved = (sheet: Sheet) => sheet.labels !== sheet.saved;

const sheetOf = (name: string) => useSheets.getState()[name];
const saving = new Map<string, Promise<void>>();
const fetchLabels = (name: string) => call<Stored>("GET", "labels", { query: { name } });
const fresh = (stored: Stored): Sheet => ({ ...stored, saved: stored.labels, past: [], future: [] });

/** Unsaved edits are also in the browser's storage, so that they outlive the tab. */
const backupPrefix = () =>
  `unsaved ${JSON.stringify(queryClient.getQueryData(overviewQuery.queryKey)?.folder)} `;

function put(name: string, sheet: Sheet) {
  const before = sheetOf(name);
  useSheets.setState({ [name]: sheet });
  const { labels, revision, width, height } = sheet;
  const boxes = labels.boxes.length;
  const row: ImageRow = { name, boxes, status: labels.done ? "done" : boxes ? "started" : "new" };
  const rows = queryClient.getQueryData(imagesQuery.queryKey) ?? [];
  const at = rows.findIndex((one) => one.name === name);
  if (at >= 0 && (rows[at]?.boxes !== boxes || rows[at].status !== row.status)) {
    queryClient.setQueryData(imagesQuery.queryKey, rows.with(at, row));
  }
  try {
    const key = backupPrefix() + name;
    if (isUnsaved(sheet)) localStorage.setItem(key, JSON.stringify({ labels, revision, width, height }));
    else if (before && isUnsaved(before)) localStorage.removeItem(key);
  } catch {
    // With the storage full, the warning on leaving the page still stands.
  }
}

function update(name: string, changes: (sheet: Sheet) => Partial<Sheet>) {
  const sheet = sheetOf(name);
  if (sheet) put(name, { ...sheet, ...changes(sheet) });
}

/** Takes the stored labels, unless these are being edited here. */
export async function load(name: string) {
  const before = sheetOf(name);
  const stored = await fetchLabels(name);
  const isNews = !before || (!isUnsaved(before) && before.revision !== stored.revision);
  if (isNews && sheetOf(name) === before) put(name, fresh(stored));
  return stored.revision;
}

async function sendEdits(name: string) {
  for (
    let sheet = sheetOf(name);
    sheet && isUnsaved(sheet) && !sheet.problem?.isConflict;
    sheet = sheetOf(name)
  ) {
    const { labels, revision } = sheet;
    try {
      const answer = await call<Revised>("PUT", "labels", { query: { name }, json: { labels, revision } });
      update(name, () => ({ saved: labels, revision: answer.revision, problem: undefined }));
      queryClient.invalidateQueries(overviewQuery);
    } catch (error) {
      const problem = { message: (error as Error).message, isConflict: hasStatus(error, 409) };
      update(name, () => ({ problem, saved: null })); // whether the edit arrived is unknown
      if (!problem.isConflict) setTimeout(save, RETRY_MS, name);
      return;
    }
  }
}

function save(name: string) {
  if (!saving.has(name))
    saving.set(
      name,
      sendEdits(name).finally(() => saving.delete(name)),
    );
}

/** Learning and export read what the server has. */
export async function allSaved() {
  await Promise.all(saving.values());
  if (Object.values(useSheets.getState()).some(isUnsaved)) throw new Error("Some edits are not saved yet.");
}

export function edit(name: string, changes: (labels: Labels) => Partial<Labels>) {
  update(name, ({ labels, past }) => ({
    labels: { ...labels, ...changes(labels) },
    past: [...past, labels],
    future: [],
  }));
  save(name);
}

export function travel(name: string, from: "past" | "future") {
  const to = from === "past" ? "future" : "past";
  update(name, (sheet) => {
    const labels = sheet[from].at(-1);
    return labels ? { labels, [from]: sheet[from].slice(0, -1), [to]: [...sheet[to], sheet.labels] } : {};
  });
  save(name);
}

/** The version that loses is one undo away. */
export async function settleConflict(name: string, keep: "mine" | "theirs") {
  const { labels: theirs, revision } = await fetchLabels(name);
  update(name, ({ labels: mine, past }) => ({
    labels: keep === "mine" ? mine : theirs,
    past: [...past, keep === "mine" ? theirs : mine],
    saved: theirs,
    revision,
    problem: undefined,
  }));
  save(name);
}

/** Saves what an earlier tab could not. */
export function resumeUnsaved(images: ImageRow[]) {
  const prefix = backupPrefix();
  for (const [key, backup] of Object.entries<string>(localStorage)) {
    const name = key.slice(prefix.length);
    if (key.startsWith(prefix) && !sheetOf(name) && images.some((one) => one.name === name)) {
      put(name, { ...fresh(JSON.parse(backup)), saved: null });
      save(name);
    }
  }
}

addEventListener("beforeunload", (event) => {
  if (Object.values(useSheets.getState()).some(isUnsaved)) event.preventDefault();
});
