// CommonJS, so that `require` and `import` both load it, and load one copy.
"use strict";

const { keep, middleware } = require("./middleware.js");

module.exports = { keep, middleware };
