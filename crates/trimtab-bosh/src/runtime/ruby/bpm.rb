# frozen_string_literal: true

require 'optparse'
require 'shellwords'
require_relative 'vcap'
require_relative 'yaml_file'

module Trimtab
  # A process of a job's bpm.yml.
  class Bpm
    FILE = 'config/bpm.yml'
    # From the shutdown signal to SIGQUIT, and from that to the end.
    GRACE = { shutdown: 20, quit: 2 }.freeze
    LIMITS = { 'open_files' => :NOFILE, 'core_file_size' => :CORE }.freeze
    SHAPES = { 'args' => Array, 'additional_volumes' => Array,
               'env' => Hash, 'hooks' => Hash, 'limits' => Hash, 'unsafe' => Hash }.freeze

    class << self
      # The processes of the rendered job in `folder`.
      def read(instance, job, folder)
        path = File.join(folder, FILE)
        entries = (YamlFile.read(path, FILE, YamlFile::AsText)['processes'] if File.exist?(path)) || []
        unless entries.is_a?(Array) && entries.all?(Hash)
          raise Failure, "`processes` in #{FILE} is no list of maps; correct it"
        end

        entries.map { |entry| new(instance, job, entry) }
      end

      def find(processes, name)
        processes.find { |process| process.name == name } or
          raise Failure, "#{FILE} has no process #{name}; add it there"
      end

      def install_command
        path = File.join(JOBS, 'bpm/bin/bpm')
        FileUtils.mkdir_p(File.dirname(path))
        script = %(#!/bin/sh\nexec "${TRIMTAB_RUBY:-ruby}" #{$PROGRAM_NAME.shellescape} bpm "$@"\n)
        File.write(path, script, perm: 0o755)
      end

      # `bpm run JOB [-p PROCESS] [-e NAME=VALUE]`, which errands call.
      def command(instance, arguments)
        name = nil
        environment = {}
        parser = OptionParser.new
        parser.on('-p', '--process NAME') { |value| name = value }
        parser.on('-e', '--env PAIR') { |pair| environment.store(*pair.partition('=').values_at(0, 2)) }
        verb, job = parser.parse(arguments)
        raise OptionParser::InvalidArgument unless verb == 'run' && job

        find(read(instance, job, File.join(JOBS, job)), name || job).exec(environment)
      rescue OptionParser::ParseError
        raise Failure, 'bpm: only `bpm run JOB [-p PROCESS] [-e NAME=VALUE]` is supported'
      end
    end

    attr_reader :name

    def initialize(instance, job, entry)
      @job = job
      @entry = entry
      @name = entry['name'].to_s
      SHAPES.each do |key, type|
        entry[key] ||= type.new
        refuse("`#{key}` is no #{type == Hash ? 'map' : 'list'}; correct it") unless entry[key].is_a?(type)
      end
      refuse('it has no name; add one') if name.empty?
      refuse('it has no executable; add one') unless entry['executable'].is_a?(String)
      return unless on?(entry['persistent_disk']) && instance.persistent_disk.zero?

      refuse("it needs a persistent disk; set the group's persistent_disk")
    end

    def start(supervisor)
      @children = supervisor.children
      prepare do |hook|
        supervisor.run_program("the pre_start hook of process #{name}", [hook], environment, unsetenv_others: true)
      end
      refuse('its workdir does not exist; make it in pre-start') unless File.directory?(options[:chdir].to_s)
      @pid = @children.spawn("the executable of process #{name}", command, environment, **options)
      FileUtils.mkdir_p(folder = "/var/vcap/sys/run/bpm/#{@job}")
      File.write(File.join(folder, "#{name}.pid"), @pid.to_s)
    end

    # Why it no longer runs, or nil.
    def failure
      status = @pid && @children.status(@pid)
      "process #{name} #{Children.describe(status)}" if status
    end

    def stop(supervisor)
      return unless @pid

      shutdown = @entry['shutdown_signal'] == 'INT' ? 'INT' : 'TERM'
      { shutdown => GRACE[:shutdown], 'QUIT' => GRACE[:quit] }.each do |signal, seconds|
        @children.signal(signal, @pid)
        supervisor.wait_until(seconds) { failure }
      end
    end

    # Becomes the process.
    def exec(more_environment)
      all = environment.merge(more_environment)
      prepare { |hook| system(all, [hook, hook], unsetenv_others: true) or refuse('its pre_start hook failed') }
      program, *arguments = command
      Kernel.exec(all, [program, program], *arguments, **options)
    end

    private

    def refuse(problem)
      raise Failure, "#{FILE}, process #{name}: #{problem}"
    end

    def on?(flag)
      %w[true yes on].include?(flag.to_s.downcase)
    end

    def prepare
      folders = ["data/#{@job}", "data/#{@job}/tmp", "sys/log/#{@job}", "sys/run/#{@job}"]
      folders << "store/#{@job}" if on?(@entry['persistent_disk'])
      (folders.map { |folder| "/var/vcap/#{folder}" } + volumes).each do |path|
        Vcap.make_folder(path)
      rescue SystemCallError => e
        refuse("a folder for its volumes cannot be made: #{e.class.new.message}; check their paths")
      end
      hook = @entry['hooks']['pre_start'].to_s
      yield hook unless hook.empty?
    end

    # The container's whole file system is visible, so a volume only has to exist.
    def volumes
      listed = (@entry['additional_volumes'] + Array(@entry['unsafe']['unrestricted_volumes'])).grep(Hash)
      paths = listed.reject { |volume| on?(volume['mount_only']) }.map { |volume| volume['path'].to_s }
      paths.select { |path| path.match?(%r{\A/var/vcap/(data|store|sys)/[^*]+\z}) && !File.file?(path) }
    end

    def command
      [@entry['executable'], *@entry['args'].map(&:to_s)]
    end

    def environment
      {
        'HOME' => "/var/vcap/data/#{@job}",
        'LANG' => 'en_US.UTF-8',
        'PATH' => "#{JOBS}/#{@job}/bin:/usr/local/bin:/usr/local/sbin:/usr/bin:/usr/sbin:/bin:/sbin:.",
        'TMPDIR' => "/var/vcap/data/#{@job}/tmp"
      }.merge(@entry['env'].map { |name, value| [name.to_s, value.to_s] }.to_h)
    end

    def options
      # A container cannot raise its hard limits.
      limits = LIMITS.select { |key, _| @entry['limits'][key].to_s.match?(/\A\d/) }.map do |key, resource|
        [:"rlimit_#{resource.downcase}", [@entry['limits'][key].to_i, Process.getrlimit(resource).last].min]
      end
      user = on?(@entry['unsafe']['privileged']) ? {} : Vcap.spawn_options
      { unsetenv_others: true, chdir: @entry['workdir'] || File.join(JOBS, @job), **limits.to_h, **user }
    end
  end
end
