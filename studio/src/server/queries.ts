/** What the page knows of the server, and when it asks again. */

import { notifications } from "@mantine/notifications";
import { MutationCache, QueryClient, queryOptions, useMutation, useQuery } from "@tanstack/react-query";
import { call, fetchFile } from "./http";
import type { Change, ImageRow, JobState, Overview, Review, Suggestion } from "./types";

export const queryClient: QueryClient = new QueryClient({
  // The server is on this machine, so being offline changes nothing.
  defaultOptions: { queries: { retry: false, networkMode: "always" }, mutations: { networkMode: "always" } },
  mutationCache: new MutationCache({
    onError: (error) =>
      notifications.show({
        color: "red",
        title: "That did not work",
        message: error.message,
        autoClose: 10_000,
      }),
    onSettled: () => queryClient.invalidateQueries(overviewQuery),
  }),
});

export const isRunning = (job: JobState) => job.phase === "running" || job.phase === "cancelling";

export const overviewQuery = queryOptions({
  queryKey: ["overview"],
  queryFn: () => call<Overview>("GET", "overview"),
  refetchInterval: ({ state: { data } }) =>
    data && [data.learning, data.reviewing].some(isRunning) ? 400 : 3000,
});

export const imagesQuery = queryOptions({
  queryKey: ["images"],
  queryFn: () => call<ImageRow[]>("GET", "images"),
  structuralSharing: false,
});

export const pictureQuery = (route: "picture" | "thumbnail", name: string) =>
  queryOptions({
    queryKey: [route, name],
    queryFn: async ({ signal }) =>
      createImageBitmap(await fetchFile(route, { query: { name }, signal })).catch(() => {
        throw new Error("The image is damaged, so the browser cannot show it.");
      }),
    staleTime: Infinity,
    gcTime: route === "picture" ? 1000 : 30_000, // a decoded photo takes 50 MB
  });

export const suggestionsQuery = (name: string, search: string) =>
  queryOptions({
    queryKey: ["suggestions", name, search],
    queryFn: ({ signal }) => call<Suggestion[]>("GET", "suggestions", { query: { name }, signal }),
    staleTime: Infinity,
  });

/** For the parts that are shown only once the first answer has come. */
export const useOverview = () => useQuery({ ...overviewQuery, enabled: false }).data as Overview;
export const useImages = () => useQuery({ ...imagesQuery, enabled: false }).data as ImageRow[];

/** Asks again when a review ends, so that the list does not reorder itself while one runs. */
export function useReview() {
  const { reviewing } = useOverview();
  return useQuery({
    queryKey: ["review"],
    queryFn: () => call<Review>("GET", "review"),
    enabled: !isRunning(reviewing),
  }).data;
}

export const useChoice = () =>
  useMutation({ mutationFn: (change: Change) => call("PATCH", "choices", { json: change }) });
