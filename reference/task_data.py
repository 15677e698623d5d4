"""Model-written rows in the shapes of public data sets, and task files of our own over the same sentences."""

import json
from pathlib import Path
from typing import Any

import yaml
from fixture_files import write_lines

Row = dict[str, Any]

# (English, Irish)
PAIRS = [
    ("Everyone has the right to a name.", "Tá ag gach duine an ceart chun ainm."),
    ("The river is 2.5 km long, they said.", "Tá an abhainn 2.5 km ar fad, a dúirt siad."),
    ("No one shall pay for the law.", "Ní íocfaidh aon duine as an dlí."),
    ("Is the old school open (today)?", "An bhfuil an seanscoil ar oscailt (inniu)?"),
    ("She read the book in 1998-99.", "Léigh sí an leabhar i 1998-99."),
    ("All children are free and equal.", "Tá gach leanbh saor agus comhionann."),
]
SUBJECTS = ["STEM", "Business", "Humanities", "Medical", "Other", "Social Sciences"]


def shapes(index: int) -> dict[tuple[str, str], Row]:
    """One row of each data set, by its name and configuration."""
    (english, irish), (other, other_irish) = PAIRS[index], PAIRS[index - 1]
    words = irish.split()[:4]
    inference = {"premise": irish, "hypothesis": other_irish, "label": index % 3}
    targets = {"choices": [english, other, "No."], "labels": [1, index % 2, 0]}
    return {
        ("facebook/belebele", "eus_Latn"): {"flores_passage": irish, "question": f"{other} "}
        | {f"mc_answer{place + 1}": word for place, word in enumerate(words)}
        | {"correct_answer_num": str(index % 4 + 1)},
        ("facebook/xnli", "fr"): inference,
        ("juletxara/xstory_cloze", "eu"): {f"input_sentence_{place + 1}": word for place, word in enumerate(words)}
        | {"sentence_quiz1": irish, "sentence_quiz2": other_irish, "answer_right_ending": index % 2 + 1},
        ("cambridgeltl/xcopa", "et"): {"premise": irish, "choice1": english, "choice2": other}
        | {"question": ["cause", "effect"][index % 2], "label": index % 2},
        ("Muennighoff/xwinograd", "fr"): {"sentence": f"{english} So _ {irish}", "option1": words[0]}
        | {"option2": words[3], "answer": str(index % 2 + 1)},
        ("allenai/ai2_arc", "ARC-Easy"): {"question": english, "answerKey": "ABCD"[index % 4]}
        | {"choices": {"text": words, "label": list("ABCD")}},
        ("Rowan/hellaswag", "default"): {"ctx_a": english, "ctx_b": "then", "activity_label": "Law [title]"}
        | {"endings": words, "label": str(index % 4)},
        ("CohereLabs/Global-MMLU-Lite", "fr"): {"question": irish, "answer": "ABCD"[index % 4]}
        | {f"option_{letter}": word for letter, word in zip("abcd", words, strict=True)}
        | {"subject_category": SUBJECTS[index]},
        ("jumelet/multiblimp", "gle"): {"sen": irish, "wrong_sen": irish.replace("a", "o", index + 1)},
        ("juletxara/mgsm", "fr"): {"question": english, "answer": None, "answer_number": index},
        ("EleutherAI/lambada_openai", "default"): {"text": f"{other_irish} {irish[:-1]}"},
        ("EleutherAI/wikitext_document_level", "wikitext-2-raw-v1"): {
            "page": f" = {english} = \n {irish} @-@ " * 30 ** (index < 1)
        },
        ("facebook/flores", "all"): {"sentence_eng_Latn": english, "sentence_eus_Latn": irish},
        ("wmt/wmt16", "de-en"): {"translation": {"en": english, "de": irish}},
        ("google-research-datasets/paws-x", "fr"): {"sentence1": irish, "sentence2": other_irish, "label": index % 2},
        ("truthfulqa/truthful_qa", "multiple_choice"): {"question": english, "mc2_targets": targets},
        ("google/IFEval", "default"): {"key": index, "prompt": english, "kwargs": [{"keywords": [words[2]]}] * 2}
        | {"instruction_id_list": ["keywords:existence"] * 2},
        ("masakhane/afrixnli", "swa"): inference,
        ("HiTZ/EusTrivia", "default"): {"question": irish, "candidates": words, "answer": index % 4},
        ("HiTZ/PIQA-eu", "default"): {"goal": english, "sol1": irish, "sol2": other_irish, "label": index % 2},
        ("HiTZ/XCOPA-eu", "default"): {"premise": irish, "choice1": english, "choice2": other}
        | {"question": ["effect", "cause"][index % 2], "label": index % 2},
    }


def write_rows(path: Path, rows: list[Row]) -> None:
    write_lines(path, [json.dumps(row, ensure_ascii=False) for row in rows])


def write_datasets(folder: Path) -> None:
    """A data set's name is also a path under `folder`. Every split has the same rows."""
    rows = [shapes(index) for index in range(len(PAIRS))]
    for name, config in rows[0]:
        splits = ["train", "validation", "test", "dev", "devtest", "eval"]
        card = {"configs": [{"config_name": config, "data_files": [{"split": own, "path": "rows*"} for own in splits]}]}
        write_lines(folder / name / "README.md", ["---", json.dumps(card), "---"])
        write_rows(folder / name / "rows.jsonl", [row[name, config] for row in rows][: 2 if "IFEval" in name else None])


def own_tasks() -> dict[str, Row]:
    choice: Row = {"output_type": "multiple_choice", "doc_to_text": "{{en}}\nGaeilge:", "doc_to_choice": "options"}
    choice |= {"doc_to_target": "label", "num_fewshot": 2}
    writing = {"doc_to_text": "English sentence: {{en}}\nIrish sentence:", "doc_to_target": "ga", "num_fewshot": 2}
    writing |= {"generation_kwargs": {"until": ["\n"], "max_gen_toks": 24}}
    regex = {"function": "regex", "regex_pattern": r"(?i)\b(?P<short>\w{,2})\s|(\d+)", "group_select": -1}
    loose = {"ignore_case": True, "ignore_punctuation": True, "ignore_numbers": True, "regexes_to_ignore": [r"\s\w+"]}

    def listed(*names: str) -> Row:
        return {"metric_list": [{"metric": name} for name in names]}

    return {
        "metrics": choice | listed("acc_norm", "acc", "acc_bytes", "f1", "brier_score") | {"description": "Choose.\n"},
        "prefix": choice | {"gen_prefix": "Is é", "doc_to_text": "{{en}} {{size}} {{en.split(None, 2)[-1]}}"},
        "contexts": choice | {"doc_to_text": "label", "doc_to_target": "en"},
        "translation": writing | listed("chrf", "chrf++", "bleu"),
        "filters": writing
        | {"doc_to_target": "{{['an', 'a', 'ag']}}", "metric_list": [{"metric": "exact_match"} | loose]}
        | {
            "filter_list": [
                {"name": "last", "filter": [regex, {"function": "uppercase"}, {"function": "take_first"}]},
                {"name": "whole", "filter": [{"function": "remove_whitespace"}, {"function": "take_first"}]},
            ]
        },
        "next-letters": {
            "output_type": "loglikelihood",
            "doc_to_text": "{{ga.split()[0]}}",
            "doc_to_target": " {{ga.split()[1]}}",
        },
        "documents": {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": " {{ga}}\n{{en}}"},
    }


def write_own_tasks(folder: Path) -> None:
    rows = [
        {"en": english, "ga": irish, "options": [irish, PAIRS[index - 1][1][: 9 + index]], "label": index % 2}
        | {"size": [1.0, 2.5, 1e-5, 1e16, 3, -4.0][index]}
        for index, (english, irish) in enumerate(PAIRS)
    ]
    write_rows(folder / "rows.jsonl", rows)
    data = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "rows.jsonl"}}}
    for name, settings in own_tasks().items():
        task = {"task": name, "test_split": "test", "fewshot_split": "test"} | data | settings
        write_lines(folder / f"{name}.yaml", [yaml.safe_dump(task, allow_unicode=True, sort_keys=False).rstrip()])
