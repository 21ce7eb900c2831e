"""`inspect_tweets` preserves the parameter references in messages, so that each interface can render them."""

from tweet_models import inspect_tweets
from tweet_models.exceptions import Message, Parameter, get_parameters

NOTE = Message("Set {} if 100% of {{these}} are wrong.", Parameter("date_column"))
ROWS_WITHOUT_LIKES = [{"text": f"post {i}"} for i in range(30)]


def test_problem_references_parameters():
    problem = inspect_tweets(ROWS_WITHOUT_LIKES)["problem"]
    assert get_parameters(problem) == [Parameter("likes_column"), Parameter("label_column")]


def test_detection_notes_keep_parameters_in_summary_log_and_problem(monkeypatch, caplog):
    monkeypatch.setattr("tweet_models.data.loading.build_detection_notes", lambda *_: {"likes": NOTE})
    summary = inspect_tweets([ROWS_WITHOUT_LIKES, ROWS_WITHOUT_LIKES])
    assert [get_parameters(file["notes"][0]) for file in summary["files"]] == [[Parameter("date_column")]] * 2
    assert get_parameters(summary["problem"])[0] == Parameter("date_column")
    (record,) = caplog.records  # The note is logged once for both files.
    assert get_parameters(record.msg) == [Parameter("date_column")]
    assert record.getMessage() == f"{summary['files'][0]['name']}: {NOTE}"
