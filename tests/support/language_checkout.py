"""A checkout whose generators are called as SimLingo's are, and write down what they were shown."""

GENERATOR = """
import argparse, gzip, json, os, pathlib, random, re
from xml.etree import ElementTree

def parse_arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("--data-directory")
    parser.add_argument("--output-directory")
    return parser.parse_args()

class {name}:
    def __init__(self, args):
        self.out = args.output_directory
        json.load(open("data/augmented_templates/commentary.json"))

    def {method}(self, index):
        path = self.data_boxes_paths[index]
        frame = int(os.path.basename(path)[:4])
        file, number = re.search(r"Rep\\d+_(\\d+)_route(\\d+)", path).groups()
        folder = path.split("simlingo/")[-1].split("/Town")[0]
        routes = ElementTree.parse(f"data/simlingo/{{folder}}/{{file}}.xml")
        scenario = routes.find(f"route[@id='{{number}}']//scenario")
        fault = os.environ.get("FAULT_{stream}", "").split()
        if fault and fault[1] in ("all", str(frame)):
            if fault[0] == "die":
                os.kill(os.getpid(), 9)
            try:
                if fault[0] == "raise":
                    raise ValueError(f"Unknown position of vehicle {{frame}}.")
            except ValueError as error:
                print(error)
            return
        label = dict(
            image=path.replace("boxes", "rgb").replace(".json.gz", ".jpg"),
            boxes=json.load(gzip.open(path)),
            scenario=scenario.get("type"),
            wording=random.random(),
        )
        assert os.path.isfile(label["image"])
        target = pathlib.Path(self.out, path.split("/data/")[1].replace("boxes", "{stream}"))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(gzip.compress(json.dumps(label).encode()))
"""


def write(folder):
    sources = folder / "dataset_generation/language_labels"
    files = {
        sources / "commentary/carla_commentary_generator_main.py": GENERATOR.format(
            name="COMsGenerator", method="create_commentary", stream="commentary"
        ),
        sources / "drivelm/carla_vqa_generator_main.py": GENERATOR.format(
            name="QAsGenerator", method="create_qa_pairs", stream="vqa"
        ),
        folder / "data/augmented_templates/commentary_subsentence.json": "{}",
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return folder
