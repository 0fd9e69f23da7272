// Preloaded into a process that a test file starts while it has no run. Every TCP connection is then refused.
"use strict";

require("./capture.js").install();
