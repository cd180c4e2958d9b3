// Streams images as one clip, and prints a line of JSON for each frame.
//
//     npm ci
//     node detect.ts localhost:50051 frames/*.jpg

import { readFile } from "node:fs/promises";
import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { DetectorService, FrameStatus } from "./generated/tubelet/v1/detector_pb.ts";

const [address, ...paths] = process.argv.slice(2);
if (paths.length === 0) {
  console.error("usage: detect.ts HOST:PORT IMAGE...");
  process.exit(2);
}

// The transport pulls from this while the loop below reads, so neither waits for the other.
async function* requests() {
  for (const path of paths) {
    yield { frames: [{ content: { case: "image" as const, value: await readFile(path) } }] };
  }
}

const client = createClient(DetectorService, createGrpcTransport({ baseUrl: `http://${address}` }));
let classes: string[] = [];

for await (const response of client.stream(requests())) {
  classes = response.session?.model?.classes ?? classes;
  for (const { number, status, error, detections: found } of response.results) {
    if (status !== FrameStatus.OK) console.error(`${paths[Number(number)]}: ${error}`);
    const detections = found?.scores.map((score, i) => ({
      label: classes[found.classIds[i]],
      score,
      box: found.boxes.slice(4 * i, 4 * i + 4),
      track: Number(found.tracks[i]),
    }));
    console.log(JSON.stringify({ frame: Number(number), detections: detections ?? [] }));
  }
}
