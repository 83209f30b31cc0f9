def is_short(trial):
    words = len(trial["output"].split())
    return {"passed": words <= trial["args"]["words"], "score": 0.8, "reason": f"{words} words"}
