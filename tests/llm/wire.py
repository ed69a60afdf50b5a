"""The events that each API streams, as the SDKs' own types describe them."""


class Responses:
    def opening(self, answer, pieces):
        yield {"type": "response.created", "response": {"id": "r", "status": "in_progress"}}
        if pieces:
            yield {"type": "response.output_item.added", "item": {"type": "message", "id": "m"}}
        for piece in pieces:
            yield {"type": "response.output_text.delta", "item_id": "m", "delta": piece}

    def ending(self, answer):
        response = {"id": "r", "status": "completed", "output": []}
        if answer.ending == "error":
            response |= {"status": "failed", "error": answer.error}
        elif answer.input_tokens is not None:
            response["usage"] = {
                "input_tokens": answer.input_tokens,
                "input_tokens_details": {
                    "cached_tokens": answer.cached_tokens,
                    "cache_write_tokens": answer.cache_write_tokens,
                },
                "output_tokens": answer.output_tokens,
                "output_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
            }
        if answer.ending == "length":
            response["status"] = "incomplete"
            response["incomplete_details"] = {"reason": "max_output_tokens"}
        if answer.ending == "refusal":
            yield {"type": "response.refusal.done", "item_id": "m", "refusal": "I cannot help."}
        yield {"type": f"response.{response['status']}", "response": response}


class Chat:
    def opening(self, answer, pieces):
        yield {"choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]}
        for piece in pieces:
            yield {"choices": [{"index": 0, "delta": {"content": piece}, "finish_reason": None}]}

    def ending(self, answer):
        if answer.ending == "error":
            yield {"error": answer.error}
            return
        reason = {"done": "stop", "length": "length", "refusal": "content_filter"}[answer.ending]
        yield {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
        if answer.input_tokens is not None:
            usage = {
                "prompt_tokens": answer.input_tokens,
                "completion_tokens": answer.output_tokens,
                "prompt_tokens_details": {"cached_tokens": answer.cached_tokens},
                **answer.more_usage,
            }
            yield {"choices": [], "usage": usage}
        yield "[DONE]"


class Interactions:
    def opening(self, answer, pieces):
        interaction = {"id": "i", "status": "in_progress"}
        yield {"event_type": "interaction.created", "interaction": interaction}
        if pieces:
            thought = {"type": "thought_summary", "content": {"type": "text", "text": "Hmm."}}
            yield {"event_type": "step.start", "index": 0, "step": {"type": "thought"}}
            yield {"event_type": "step.delta", "index": 0, "delta": thought}
            yield {"event_type": "step.start", "index": 1, "step": {"type": "model_output"}}
        for piece in pieces:
            yield {"event_type": "step.delta", "index": 1, "delta": {"type": "text", "text": piece}}

    def ending(self, answer):
        if answer.ending in ("error", "refusal"):
            blocked = {"code": "safety", "message": "The response was blocked."}
            yield {"event_type": "error", "error": answer.error or blocked}
            return
        interaction = {"id": "i", "status": "completed"}
        if answer.ending == "length":
            interaction["status"] = "incomplete"
        if answer.ending == "paused":
            interaction |= {"status": "requires_continuation", "continuation_token": "more"}
        if answer.input_tokens is not None:
            interaction["usage"] = {
                "total_input_tokens": answer.input_tokens,
                "total_cached_tokens": answer.cached_tokens,
                "total_output_tokens": answer.output_tokens - answer.reasoning_tokens,
                "total_thought_tokens": answer.reasoning_tokens,
                "total_tokens": answer.input_tokens + answer.output_tokens,
            }
        yield {"event_type": "interaction.completed", "interaction": interaction}
        yield "[DONE]"


class Messages:
    """Each event has a name as well."""

    def opening(self, answer, pieces):
        cached = answer.cached_tokens + answer.cache_write_tokens
        usage = answer.input_tokens and {
            "input_tokens": answer.input_tokens - cached,
            "cache_read_input_tokens": answer.cached_tokens,
            "cache_creation_input_tokens": answer.cache_write_tokens,
            "output_tokens": 1,
        }
        yield _named("message_start", message={"id": "m", "content": [], "usage": usage or None})
        yield _named("ping")
        if pieces:
            thought = {"type": "thinking_delta", "thinking": "Hmm."}
            yield _named("content_block_start", index=0, content_block={"type": "thinking"})
            yield _named("content_block_delta", index=0, delta=thought)
            yield _named("content_block_start", index=1, content_block={"type": "text", "text": ""})
        for piece in pieces:
            yield _named(
                "content_block_delta", index=1, delta={"type": "text_delta", "text": piece}
            )

    def ending(self, answer):
        if answer.ending == "error":
            yield _named("error", error=answer.error)
            return
        reason = {"done": "end_turn", "length": "max_tokens", "refusal": "refusal"}[answer.ending]
        usage = {"output_tokens": answer.output_tokens}
        yield _named("message_delta", delta={"stop_reason": reason}, usage=usage)
        yield _named("message_stop")


def _named(name, **fields):
    return name, {"type": name, **fields}


BY_PATH = {
    "/v1/messages": Messages(),
    "/openai/v1/responses": Responses(),
    "/api/v1/chat/completions": Chat(),
    "/v1/responses": Responses(),
    "/v1/chat/completions": Chat(),
    "/v1/interactions": Interactions(),
}
