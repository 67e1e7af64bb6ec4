"""The fields of a chat request that make its prompt."""

from baton.gateway.errors import ApiError, quote
from baton.gateway.openai.messages import MessageBody, to_messages
from baton.gateway.openai.tools import Toolbox
from baton.gateway.request import Conversation
from baton.gateway.thinking import ThinkingFields

PREFILL_MARKS = ("prefix", "partial")  # Mistral's and DeepSeek's, and Kimi's


class ChatPrompt(Toolbox, ThinkingFields):
    add_generation_prompt: bool = True
    continue_final_message: bool = False

    def conversation(self, messages: list[MessageBody]) -> Conversation:
        tools, choice = self.offered()
        conversation = Conversation(
            to_messages(messages),
            add_generation_prompt=self.add_generation_prompt,
            continue_final=_ends_in_prefill(messages) or self.continue_final_message,
            tools=tools,
            tool_choice=choice,
            allowed_tools=self.allowed_names(tools),
            parallel_calls=self.parallel_tool_calls and not self.functions,
        )
        return self.with_thinking(conversation)


def _ends_in_prefill(messages: list[MessageBody]) -> bool:
    """A mark on an earlier message is left over from the turn that it began."""
    last = messages[-1]
    for mark in PREFILL_MARKS:
        if value := (last.model_extra or {}).get(mark):
            param = f"messages[{len(messages) - 1}].{mark}"
            if value is not True:
                raise ApiError(f"`{param}` must be true or false; got {quote(value)}.", param=param)
            if last.role != "assistant":
                message = f"`{param}` is on a {last.role} message. Only the assistant's can be continued."
                raise ApiError(message, param=param)
            return True
    return False
