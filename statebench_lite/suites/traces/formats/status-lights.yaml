schema_version: 1
name: status-lights
vocabulary:
  variables: [
    light A, light B, light C, light D, light E, light F, light G, light H, light I, light J, light K, light L,
    light M, light N, light O, light P
  ]
  temporary_variable: buffer light
  values: [
    red, blue, green, yellow, orange, purple, pink, brown, black, white, grey, cyan, magenta, teal, navy, maroon,
    olive, lime, gold, silver, bronze, copper, amber, beige, coral, crimson, emerald, indigo, ivory, jade, khaki,
    lavender, lemon, lilac, mauve, mint, mustard, ochre, peach, pearl, plum, rose, ruby, rust, saffron, salmon,
    sapphire, scarlet, sepia, tan, taupe, turquoise, violet, vermilion, aqua, azure, apricot, auburn, burgundy,
    caramel, cerise, charcoal, cherry, chestnut, chocolate, cinnamon, cobalt, cream, ebony, fuchsia, garnet, ginger,
    hazel, honey, mahogany, moss, orchid, periwinkle, pewter, pistachio, pumpkin, raspberry, sage, sand, sienna,
    slate, steel, tangerine, topaz, umber, walnut, wheat, wine, almond, amethyst, brick, celadon, denim, fern,
    graphite
  ]
templates:
  task_description: "The lights on a panel change, one step at a time. Say which colour each one ends with."
  assign_constant: "Switch $target to $value."
  assign_reference: "Switch $target to the colour that $source shows now."
  assign_increment: null
  answer_prompt: "The panel at the end:"
  state_assertion: "$variable shows $value."
  filler_easy: "$filler_dots"
  filler_medium: "Service remark $filler_index concerns no light."
  filler_hard: "An outdated reading, to be ignored, lists $variable as $value."
layout:
  prompt_blocks: [task_description, program, answer_prompt]
  block_separator: "\n\n"
  instruction_separator: " "
  completion_separator: " "
  trailing_newline: false
