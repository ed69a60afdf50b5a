"""The events that each API streams, as the SDKs' own types describe them."""


class Responses:
    def opening(self, pieces):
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
    def opening(self, pieces):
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
            }
            yield {"choices": [], "usage": usage}
        yield "[DONE]"


class Interactions:
    def opening(self, pieces):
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


BY_PATH = {
    "/v1/responses": Responses(),
    "/v1/chat/completions": Chat(),
    "/v1/interactions": Interactions(),
}
