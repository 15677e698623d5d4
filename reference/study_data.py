"""The study fixture's data files. Sentences and labels here are model-written; the rest is from the udhr package."""

import json
from pathlib import Path

from fixture_files import compact_json, declaration_articles, write_lines

# Names and numbers that both sides share give even a tiny model something to retrieve by.
PAIRS = [
    ("Maxwell lives in Tokyo.", "Tá Maxwell ina chónaí i Tokyo."),
    ("The bus leaves at 10:45.", "Imíonn an bus ag 10:45."),
    ("Zoe bought 333 books.", "Cheannaigh Zoe 333 leabhar."),
    ("Is Kofi in Kyiv?", "An bhfuil Kofi in Kyiv?"),
    ("The school opened in 1999.", "Osclaíodh an scoil i 1999."),
    ("NASA and UNESCO agreed.", "D'aontaigh NASA agus UNESCO."),
    ("I like pizza and jazz.", "Is maith liom pizza agus jazz."),
    ("William Walker is a doctor.", "Is dochtúir é William Walker."),
    ("The ticket costs €27.", "Tá €27 ar an ticéad."),
    ("Hurray! Hugo won!", "Hurá! Bhuaigh Hugo!"),
    ("Pippa went to Quito.", "Chuaigh Pippa go Quito."),
    ("Room 808 is empty.", "Tá seomra 808 folamh."),
    ("Victor drives a Volvo.", "Tiomáineann Victor Volvo."),
    ("Bobby works at the BBC.", "Oibríonn Bobby sa BBC."),
    ("The river is 66 km long.", "Tá an abhainn 66 km ar fad."),
    ("Emma plays the banjo.", "Seinneann Emma an bainseo."),
    ("It is cold in Oslo.", "Tá sé fuar in Oslo."),
    ("Yusuf read Ulysses.", "Léigh Yusuf Ulysses."),
    ("Prices rose by 55%.", "D'ardaigh praghsanna 55%."),
    ("Jeffrey Jones (Fiji) is here.", "Tá Jeffrey Jones (Fidsí) anseo."),
]
# Two training rows, then two test rows.
TOPICS = {
    "science/technology": ["Tá an ríomhaire tapa.", "Is beag an t-adamh.", "Bhris an róbat.", "Is réalta í an ghrian."],
    "travel": ["Chaill mé mo phas.", "Tá an t-óstán lán.", "Bhí an eitilt mall.", "Cá bhfuil an traein?"],
    "politics": ["Thit an rialtas.", "Chaith sí vóta.", "Toghadh uachtarán nua.", "Labhair an t-aire sa Dáil."],
    "sports": ["Fuair sé cúl.", "Bhuaigh siad an cluiche.", "Rith sí an rás.", "Shéid an réiteoir an fheadóg."],
    "health": ["Tá slaghdán orm.", "Tháinig an dochtúir.", "Tá an t-othar tinn.", "Tóg an leigheas gach lá."],
    "entertainment": ["Chan sí amhrán.", "Bhí an scannán go maith.", "Thosaigh an dráma.", "Is breá liom an ceol."],
    "geography": ["Tá an sliabh ard.", "Is oileán í Éire.", "Tá an loch domhain.", "Ritheann an abhainn ó dheas."],
}
# Context, choices, answer.
CHOICES = [
    ("Tá ag gach duine an ceart chun", ["saoirse", "oibre", "bia"], 0),
    ("A context that ends in a space ", ["the", "and", "of"], 1),
    ("Ceist: An bhfuil sé fuar?\nFreagra:\n", ["Tá", "Níl"], 1),
    ("Everyone has", ["the right to life", "the right to work", "the freedom of thought", "the"], 0),
    ("Is é an freagra", ["a", "an ceart chun oideachais a fháil saor in aisce", "é"], 2),
    ("Two equal choices tie:", ["law", "law"], 1),
    ("Code points, not bytes or UTF-16 units:", ["🙂🙂", "éíóú", "abcd"], 2),
]
# Passage, question, options, number of the right option.
PASSAGES = [
    ("Tá cat dubh ag Niamh.", "Cén dath atá ar an gcat?", ["Bán", "Dubh", "Rua", "Liath"], 2),
    ("Tá cat dubh ag Niamh.", "Cé leis an cat?", ["Niamh", "Seán", "Úna", "Pól"], 1),
    ("Imíonn an bád ar a trí.", "Cathain a imíonn sé?", ["A haon", "A dó", "A trí", "A sé"], 3),
    ("Tá Seán i gCorcaigh.", "Cá bhfuil Seán?", ["Doire", "Gaillimh", "Sligeach", "Corcaigh"], 4),
    ("D'ith Úna úll.", "Cad a d'ith sí?", ["Úll", "Arán", "Iasc", "Cáis"], 1),
    ("Bhí sé ag cur sneachta.", "Conas a bhí an aimsir?", ["Te", "Fuar", "Tirim", "Meirbh"], 2),
]
# Context, question, accepted answers. The first five are the shots.
QUESTIONS = [
    ("Tá an siopa ar oscailt.", "An bhfuil sé ar oscailt?", ["Tá.", "Tá sé ar oscailt."]),
    ("Is múinteoir í Bríd.", "Cén post atá aici?", ["Múinteoir"]),
    ("Tá dhá mhadra ag Pól.", "Cé mhéad madra?", ["Dhá mhadra", "2"]),
    ("Tá an doras dearg.", "Cén dath atá air?", ["Dearg."]),
    ("Tagann sé Dé Luain.", "Cathain a thagann sé?", ["Dé Luain"]),
    ("Tá an bainne fuar.", "An bhfuil sé fuar?", ["Tá.", "Tá sé fuar."]),
    ("Tá Úna sa bhaile.", "Cá bhfuil Úna?", ["Sa bhaile"]),
    ("Scríobh Seán litir.", "Cad a scríobh sé?", ["Litir", "Scríobh sé litir."]),
    ("Is le hÁine an rothar.", "Cé leis é?", ["Áine", "Le hÁine"]),
    ("Tá cúig úll sa mhála.", "Cé mhéad úll?", ["Cúig", "5"]),
]


def write_texts(folder: Path) -> None:
    paragraphs = {name: [line for article in declaration_articles(name) for line in article] for name in ("eng", "gle")}
    aligned = zip(paragraphs["eng"], paragraphs["gle"], strict=True)
    pairs = PAIRS + sorted(aligned, key=lambda pair: len(pair[0]))[:20]
    for side, name in enumerate(paragraphs):
        write_lines(folder / f"{name}.txt", [pair[side] for pair in pairs])
        write_lines(folder / f"text-{name}.txt", paragraphs[name])


def write_sib200(folder: Path) -> None:
    write_lines(folder / "labels.txt", list(TOPICS))
    for split, first in (("train", 0), ("test", 2)):
        rows = [
            f"{4 * topic + row}\t{category}\t{texts[row]}"
            for topic, (category, texts) in enumerate(TOPICS.items())
            for row in (first, first + 1)
        ]
        write_lines(folder / f"{split}.tsv", ["index_id\tcategory\ttext", *rows])


def write_choices(path: Path) -> None:
    too_long = " ".join(line for article in declaration_articles("gle")[:10] for line in article)
    items = [*CHOICES, (too_long, ["Tá", "Níl an ceart sin ag aon duine"], 0)]
    write_lines(path, [compact_json(dict(zip(("context", "choices", "answer"), item, strict=True))) for item in items])


def write_belebele(path: Path) -> None:
    rows = [
        {"flores_passage": passage, "question": question}
        | {f"mc_answer{number}": option for number, option in enumerate(options, 1)}
        | {"correct_answer_num": str(answer), "dialect": "gle_Latn"}
        for passage, question, options, answer in PASSAGES
    ]
    write_lines(path, [compact_json(row) for row in rows])


def write_irishqa(folder: Path) -> None:
    rows = [{"question": question, "answer": answers, "context": context} for context, question, answers in QUESTIONS]
    for name, part in (("context_fewshot.json", rows[:5]), ("context_test.json", rows[5:])):
        write_lines(folder / name, [json.dumps(part, ensure_ascii=False, indent=1)])


def write_data(folder: Path) -> None:
    write_texts(folder)
    write_sib200(folder / "sib200")
    write_choices(folder / "choices.jsonl")
    write_belebele(folder / "belebele.jsonl")
    write_irishqa(folder / "irishqa")
