// The entries for test runners are loaded for their effect, and export nothing.
export {};
