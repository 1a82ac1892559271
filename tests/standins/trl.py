"""`trl sft`, for the example DAG. It takes only these flags, and "trains" by copying a folder."""

import argparse
import shutil

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("command", choices=["sft"])
for flag in ("--model_name_or_path", "--dataset_name", "--output_dir"):
    parser.add_argument(flag, required=True)
parser.add_argument("--num_train_epochs", type=float)

if __name__ == "__main__":
    args = parser.parse_args()
    shutil.copytree(args.model_name_or_path, args.output_dir)
