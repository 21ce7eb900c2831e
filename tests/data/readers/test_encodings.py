"""Detection of a file's text encoding."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.exports import build_csv, load_content

TEXTS_BY_ENCODING = {
    "cp1252": ["Le café est déjà prêt à côté", "Nous fermons très tôt cet été", "Voilà, c’est la fête"],
    "cp1251": ["Свежий хлеб уже готов", "В понедельник мы закрыты", "Приходите попробовать новый пирог"],
    "cp932": ["窯に火を入れました", "新しい釉薬は苔の色です", "金曜日は夜まで開けます"],
    "cp949": ["오늘 새 빵이 나왔습니다", "월요일은 쉽니다", "새로운 호밀빵을 맛보러 오세요"],
    "gb18030": ["今天的面包已经出炉了", "我们星期一休息", "欢迎来品尝新的黑麦面包"],
}


@pytest.mark.parametrize("encoding", TEXTS_BY_ENCODING)
def test_legacy_encoding_is_detected(tmp_path, encoding):
    texts = TEXTS_BY_ENCODING[encoding] * 5
    content = build_csv({"text": texts, "likes": range(15)}).encode(encoding)
    assert load_content(tmp_path, content)["text"] == texts


@given(
    texts=st.sampled_from(list(TEXTS_BY_ENCODING.values())),
    row=st.integers(0, 3),
    character=st.sampled_from("é’£"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_cp1252_byte_in_utf8_file_leaves_other_characters_intact(tmp_path, texts, row, character, encoding):
    texts = [*texts[:row], "Olé ⚽ # too", *texts[row:]]
    content = build_csv({"text": texts, "likes": range(4)}).encode(encoding)
    dataset = load_content(tmp_path, content.replace(b"#", character.encode("cp1252")))
    assert dataset["text"] == [text.replace("#", character) for text in texts]
