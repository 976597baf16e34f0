/** Calls to the studio's server. */

export const UNREACHABLE = 0;

/** A call that failed, with the server's reason. */
export class Refusal extends Error {
  readonly status: number;

  constructor(status: number, reason: string) {
    super(reason);
    this.status = status;
  }
}

export const hasStatus = (error: unknown, status: number) =>
  error instanceof Refusal && error.status === status;

/** Storage belongs to one port, where a cookie would be sent to every server on this machine. */
export function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    localStorage.setItem("token", token);
    history.replaceState(null, "", location.pathname);
  }
}

interface Options {
  query?: Record<string, string>;
  json?: unknown;
  file?: Blob;
  signal?: AbortSignal;
}

type Method = "GET" | "POST" | "PUT" | "PATCH" | "DELETE";

async function send(method: Method, route: string, { query, json, file, signal }: Options) {
  const response = await fetch(`/api/${route}?${new URLSearchParams(query)}`, {
    method,
    signal,
    body: file ?? JSON.stringify(json),
    headers: {
      Authorization: `Bearer ${localStorage.getItem("token")}`,
      "Content-Type": file ? "application/octet-stream" : "application/json",
    },
  }).catch(() => {
    throw new Refusal(UNREACHABLE, "The studio is not answering. If it has stopped, start it again.");
  });
  if (response.status === 401) {
    throw new Refusal(401, "Each start of the studio has its own key. Open the address that it printed.");
  }
  if (!response.ok) throw new Refusal(response.status, (await response.json()).detail);
  return response;
}

export async function call<Answer = null>(method: Method, route: string, options: Options = {}) {
  return (await (await send(method, route, options)).json()) as Answer;
}

export async function fetchFile(route: string, options: Options) {
  return (await send("GET", route, options)).blob();
}

export async function download(route: string, query: Record<string, string>, name: string) {
  const href = URL.createObjectURL(await fetchFile(route, { query }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
