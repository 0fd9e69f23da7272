// CommonJS, so that `require` and `import` both load it, and load one copy.
"use strict";

const { boundary } = require("./boundary.js");
const { BoundaryError, Miss } = require("./exchange.js");
const { keep, middleware } = require("./middleware.js");
const { configure } = require("./test-file.js");

module.exports = { BoundaryError, Miss, boundary, configure, keep, middleware };
