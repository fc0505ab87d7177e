from tests.readers.views import column, said

SEPARATOR = "-" * 80


def test_the_ag2_console_is_read_despite_colours_separators_and_quoted_headers(read):
    output = f"exitcode: 1 (execution failed)\nCode output:\n{SEPARATOR}\nKeyError: 1"
    turns = [
        ("boss", "coder", "Sum it."),
        ("coder", "boss", "You wrote:\nboss (to coder):\nSum it."),
        ("boss", "coder", output),
    ]
    log = "".join(f"\x1b[33m{a}\x1b[0m (to {b}):\n\n{text}\n\n{SEPARATOR}\nA stray print\n" for a, b, text in turns)
    run = read(log + ">>>>>>>> TERMINATING RUN (1): Maximum turns (2) reached\n", "log.txt")
    assert [(step.agent, step.recipient, step.text) for step in run.steps[:3]] == turns
    assert column(run, "kind") == ["agent", "agent", "tool", "system"]
    assert run.steps[3].text == "Maximum turns (2) reached"


def test_the_ag2_console_of_function_calls_is_read(read):
    call = f"***** Suggested function Call: add *****\nArguments: \n{{}}\n{'*' * 40}"
    result = f'***** Response from calling function "add" *****\n4\n{"*" * 40}'
    turns = [("user", "Add."), ("bot", call), ("user", result)]
    run = read("".join(f"{name} (to chat_manager):\n\n{text}\n\n{SEPARATOR}\n" for name, text in turns), "log.txt")
    assert said(run) == [("user", "Add."), ("bot", "add({})"), ("add", "4")]


def test_in_an_ag2_chat_of_two_without_names_the_first_speaker_is_the_user(read):
    calls = [{"id": n, "function": {"name": f"tool_{n}", "arguments": "{}"}} for n in "ab"]
    responses = [{"tool_call_id": n, "role": "tool", "content": n} for n in "ab"]
    run = read(
        [
            {"role": "assistant", "content": "Convert it."},
            {"role": "assistant", "content": None, "tool_calls": calls},
            {"role": "tool", "content": "a\n\nb", "tool_responses": responses},
            {"role": "user", "content": "Done."},
        ]
    )
    assert (run.task, column(run, "agent")) == ("Convert it.", ["user", "assistant", "tool_a", "tool_b", "assistant"])


def test_colour_codes_that_lost_their_escape_character_are_dropped(read):
    assert said(read(f"[33muser[0m (to bot):\n\nAdd.\n\n{SEPARATOR}\n", "log.txt")) == [("user", "Add.")]
