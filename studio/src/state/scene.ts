/** The open image with all that is drawn on it, and the fetching ahead that makes the next one instant. */

import { useQueries, useQuery } from "@tanstack/react-query";
import { useMemo } from "react";
import { iou } from "../geometry";
import { pictureQuery, queryClient, suggestionsQuery, useOverview } from "../server/queries";
import type { Box, Labels, Suggestion } from "../server/types";
import { useDesk } from "./desk";
import type { Route } from "./route";
import { load, useSheets } from "./sheets";

const SAME_OBJECT = { ofOneClass: 0.5, ofTwo: 0.7 }; // IoU

const labelsQuery = (name: string) => ({ queryKey: ["labels", name], queryFn: () => load(name), gcTime: 0 });

/** Called before the editor first renders, or the image would wait for that, and behind the thumbnails. */
export const fetchImage = (name: string) =>
  Promise.allSettled([
    queryClient.query(pictureQuery("picture", name)),
    queryClient.query(labelsQuery(name)),
  ]);

const repeats = (one: Box, other: Box) =>
  iou(one.corners, other.corners) >= (one.label === other.label ? SAME_OBJECT.ofOneClass : SAME_OBJECT.ofTwo);

export const isConfident = (one: Suggestion, confidence: number | null) =>
  one.score >= (confidence ?? one.threshold);

/** Those that the user has not answered yet. */
function open(suggestions: Suggestion[], { boxes, rejected }: Labels) {
  return suggestions.filter(
    (one) =>
      !boxes.some((other) => repeats(one, other)) &&
      !rejected.some((other) => other.label === one.label && repeats(one, other)),
  );
}

export function useScene(route: Route) {
  const { search } = useOverview();
  const image = useDesk((desk) => desk.image);
  const lookAlikes = useDesk((desk) => desk.lookAlikes);
  const confidence = useDesk((desk) => desk.confidence);
  const sheet = useSheets((sheets) => sheets[image]);
  const labels = sheet?.labels;

  const loading = useQuery(labelsQuery(image));
  const picture = useQuery(pictureQuery("picture", image));
  const wantsSuggestions = !!search && labels?.done === false;
  // The first call for suggestions loads the model, which slows every other answer.
  const hasPicture = !picture.isPending;
  const found = useQuery({ ...suggestionsQuery(image, search), enabled: wantsSuggestions && hasPicture });

  const near = [...new Set([...route.following, ...route.toDo, route.previous ?? image])];
  useQueries({ queries: near.map(labelsQuery) });
  useQueries({ queries: near.map((name) => pictureQuery("picture", name)) });
  const isFree = !!search && !!labels && hasPicture && !(wantsSuggestions && !found.isSuccess);
  useQueries({ queries: route.toDo.map((name) => ({ ...suggestionsQuery(name, search), enabled: isFree })) });

  const suggestions = useMemo(() => {
    if (!labels) return [];
    const alike = lookAlikes.filter((one) => isConfident(one, confidence));
    const others = (wantsSuggestions ? (found.data ?? []) : []).filter(
      (one) => isConfident(one, confidence) && !alike.some((other) => repeats(one, other)),
    );
    return open([...alike, ...others], labels);
  }, [labels, lookAlikes, found.data, wantsSuggestions, confidence]);

  return {
    image,
    sheet,
    picture: picture.data,
    error: (sheet ? null : loading.error) ?? picture.error,
    suggestions,
    threshold: Math.min(...[...lookAlikes, ...(found.data ?? [])].map((one) => one.threshold)),
    isSuggesting: wantsSuggestions && found.isPending,
    suggestionError: wantsSuggestions ? found.error : null,
    suggestAgain: found.refetch,
  };
}

export type Scene = ReturnType<typeof useScene>;
