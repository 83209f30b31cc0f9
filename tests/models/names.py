OPENAI = "openai:gpt-4o-mini"
EVERY_PROVIDER = [
    "anthropic:claude-haiku-4-5",
    OPENAI,
    "gemini:gemini-2.5-flash",
    "groq:llama-3.3-70b-versatile",
    "ollama:llama3.2",
]


def verdict(score, reason="because"):
    return {"reason": reason, "score": score}
