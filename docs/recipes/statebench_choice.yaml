# An lm-eval task for a file from `statebench-lite generate`. See docs/loading.md.
task: statebench_choice
dataset_path: json
dataset_kwargs:
  data_files:
    test: items.jsonl
test_split: test
output_type: multiple_choice
doc_to_text: prompt
doc_to_choice: choices
doc_to_target: correct_choice_index
metric_list:
  - metric: acc
