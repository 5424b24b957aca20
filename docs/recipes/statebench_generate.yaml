# An lm-eval task in which the model writes its answer. `load` grades the replies. See docs/loading.md.
task: statebench_generate
dataset_path: json
dataset_kwargs:
  data_files:
    test: items.jsonl
test_split: test
output_type: generate_until
doc_to_text: "{{prompt}}\n\n{{instruction or ''}}"
doc_to_target: "{{answer | join(' ')}}"
generation_kwargs:
  max_gen_toks: 1024 # lm-eval's default of 256 cuts off a model that shows its working
  until: [] # by default it stops at the first empty line
  do_sample: false # to sample, set this to true and give a temperature
metric_list:
  - metric: bypass
