/** The wire format. Each type is the Python class of its name in det_lynx/studio/. */

export type Corners = [left: number, top: number, right: number, bottom: number];

export interface Box {
  label: string;
  corners: Corners;
  rest?: Record<string, unknown>;
}

export interface Labels {
  boxes: Box[];
  rejected: Box[];
  done: boolean;
}

export interface Revised {
  labels: Labels;
  revision: string;
}

export interface Size {
  width: number;
  height: number;
}

export interface Stored extends Revised, Size {}

export interface Suggestion extends Box {
  score: number;
  threshold: number;
}

export interface Trial extends Size {
  picture: string;
  found: Suggestion[];
}

export interface ImageRow {
  name: string;
  status: "new" | "started" | "done" | "damaged";
  boxes: number;
}

export interface JobState {
  phase: "idle" | "running" | "cancelling" | "finished" | "cancelled" | "failed";
  stage: string;
  done: number;
  total: number | null;
  error: string | null;
}

export interface Showing {
  found: number;
  false: number;
  ap: number | null;
}

export interface ClassChange {
  name: string;
  checked_boxes: number;
  has_too_few_boxes: boolean;
  before: Showing;
  after: Showing;
}

export interface Outcome {
  task: string;
  action: "created" | "relearned" | "updated" | "declined" | "undone";
  images: number;
  scored_images: number;
  checked_images: number;
  classes: ClassChange[];
}

export interface TaskRow {
  name: string;
  classes: string[];
  on: boolean;
}

export interface Overview {
  model: string;
  folder: string;
  labels_folder: string;
  notices: string[];
  classes: { name: string; boxes: number; removable: boolean }[];
  tasks: TaskRow[];
  task: string;
  search: string;
  unlearned: number;
  learning: JobState;
  outcome: Outcome | null;
  reviewing: JobState;
}

export type Change = Partial<
  Record<"task" | "add_class" | "remove_class" | "switch_off" | "switch_on", string>
>;

export interface Doubt {
  image: string;
  kind: "missing" | "misnamed" | "misplaced" | "stray";
  labelled: Box | null;
  detected: Suggestion | null;
}

export interface Review {
  order: string[];
  checked: number;
  doubts: Doubt[];
}
