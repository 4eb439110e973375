# frozen_string_literal: true

require 'date'
require 'json'
require_relative 'yaml_file'

module Trimtab
  # A job as its release has it: a spec, templates and a monit file.
  class JobSource
    # In an image, and in a source folder.
    SPEC_NAMES = %w[job.MF spec].freeze

    # What links need of each job, as JSON. A job that cannot be read has an `error`, which matters
    # only if the job is used.
    def self.summaries(folder)
      unless File.directory?(folder)
        raise Failure, "#{folder} is missing; put each job's spec, monit file and templates in a folder there"
      end

      jobs = Dir.children(folder).sort.select { |name| File.directory?(File.join(folder, name)) }
      summaries = jobs.map do |name|
        [name, new(File.join(folder, name)).summary.tap { |summary| JSON.generate(summary) }]
      rescue Failure, SystemCallError, JSON::JSONError => e
        [name, { 'error' => e.message }]
      end
      JSON.generate(summaries.to_h)
    end

    def initialize(folder)
      @folder = folder
      name = SPEC_NAMES.find { |candidate| File.file?(File.join(folder, candidate)) }
      raise Failure, "it has no file #{SPEC_NAMES.join(' or ')}; add its spec" unless name

      @spec = YamlFile.read(File.join(folder, name), name)
    end

    def summary
      properties = defaults.compact.transform_values { |value| { 'default' => value } }
      @spec.slice('consumes', 'provides').merge('properties' => properties)
    end

    # The default of each property, by its dotted name.
    def defaults
      map('properties').map { |name, entry| [name.to_s, entry.is_a?(Hash) ? entry['default'] : nil] }.to_h
    end

    # Each template's name, its file, and its destination within the job's folder.
    def templates
      listed = map('templates').map do |name, destination|
        [name, File.join(@folder, 'templates', inside(name, name)), inside(name, destination)]
      end
      destinations = listed.map(&:last)
      folder = destinations.find { |path| destinations.any? { |other| other.start_with?("#{path}/") } }
      raise Failure, "the destination #{folder} is a file and a folder; rename one in the spec" if folder

      monit = File.join(@folder, 'monit')
      File.file?(monit) ? [['monit', monit, 'monit'], *listed] : listed
    end

    private

    def map(key)
      value = @spec[key] || {}
      # Specs write `[]` for none.
      return {} if value == []

      value.is_a?(Hash) ? value : raise(Failure, "`#{key}` in its spec is not a map; correct it")
    end

    def inside(template, path)
      parts = path.to_s.split('/') - ['.']
      return parts.join('/') unless parts.empty? || parts.first.empty? || parts.include?('..')

      raise Failure, "template #{template}: the path #{path.inspect} leaves the job's folder; " \
                     'write a relative path without ".." in the spec'
    end
  end
end
