"""A stand-in for an agent whose tools write to a database."""

import subprocess


def answer(text, trial):
    url = (trial.workspace / "database-url").read_text().strip()

    def query(sql):
        return subprocess.check_output(["psql", "-qAtX", url, "-c", sql], text=True).strip()

    order = int(text.split()[-1])
    if query(f"SELECT status FROM orders WHERE id = {order}") == "shipped":
        query(f"INSERT INTO refunds VALUES ({order})")
        query(f"UPDATE orders SET status = 'refunded' WHERE id = {order}")
    else:
        query(f"UPDATE orders SET status = 'cancelled' WHERE id = {order}")
    return "Done."
