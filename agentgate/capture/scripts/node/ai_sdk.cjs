// Reports the errors that the AI SDK's tools raise. It sends some models only the message, like any result.
"use strict";

const { tell } = require("./connection.cjs");
const { currentLabel } = require("./context.cjs");

function install() {
  (globalThis.AI_SDK_TELEMETRY_INTEGRATIONS ??= []).push({
    onToolCallFinish({ success, error, toolCall }) {
      if (!success) reportError(toolCall, error);
    },
    // This is the same event from version 7.
    onToolExecutionEnd({ toolCall, toolOutput }) {
      if (toolOutput?.type === "tool-error") reportError(toolCall, toolOutput.error);
    },
  });
}

function reportError(toolCall, error) {
  const call = { call_id: toolCall.toolCallId, name: toolCall.toolName };
  tell({ op: "tool_error", ...call, message: String(error?.message ?? error), trial: currentLabel() });
}

module.exports = { install };
