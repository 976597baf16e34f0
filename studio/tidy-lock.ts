/** Run this after changing the packages. The lock keeps versions and checksums, and no addresses. */

import { readFileSync, writeFileSync } from "node:fs";

const FILE = "package-lock.json";
const lock = JSON.parse(readFileSync(FILE, "utf8"), (key, value) => (key === "funding" ? undefined : value));
writeFileSync(FILE, `${JSON.stringify(lock, null, 2)}\n`);
